/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl pin` and `steerctl unpin`. */
#include "tools/steerctl/columns.h"
#include "tools/steerctl/command.h"

#include <errno.h>
#include <inttypes.h>

#define MATCH_HELP "host=NQN, subsystem=NQN, address=ADDR[/PREFIX], or a bare NQN or ADDR[/PREFIX]"

static const struct option_spec pin_options[] = {
	{"match", "MATCH", MATCH_HELP, .positional = true, .optional = true,
	 OPTION_TEXT(struct arguments, match)},
	{"core", "N", "the core that serves what matches", CORE_VALUE},
	JSON_OPTION,
	RPC_SOCKET_OPTION,
	{0},
};

static const struct option_spec unpin_options[] = {
	{"match", "MATCH", "a rule, as `steerctl pin` lists it", .positional = true,
	 OPTION_TEXT(struct arguments, match)},
	JSON_OPTION,
	RPC_SOCKET_OPTION,
	{0},
};

static int check_pin(const struct arguments *arguments, struct error *error)
{
	if (arguments->match && arguments->core == NO_CORE)
		return error_set(error, -EINVAL, "--core is missing; write `pin MATCH --core N`");
	if (!arguments->match && arguments->core != NO_CORE)
		return error_set(error, -EINVAL, "MATCH is missing; see `steerctl pin --help`");
	return 0;
}

static void print_rules(const struct arguments *arguments, json_object *policy)
{
	static const struct column columns[] = {
		{"CORE", COLUMN_NUMBER, .key = "core"},
		{"FLOWS", COLUMN_NUMBER, .key = "flows"},
		{"MATCH", COLUMN_TEXT, .key = "match"},
		{0},
	};
	json_object *pins = json_get(policy, "pins");

	(void)arguments;
	if (json_count(pins))
		columns_write(columns, pins, stdout);
	else
		puts("nothing is pinned");
}

static void print_pinned(const struct arguments *arguments, json_object *result)
{
	printf("pinned to core %" PRIu64 "; ", arguments->core);
	print_moved(result);
}

static void print_unpinned(const struct arguments *arguments, json_object *result)
{
	(void)arguments, (void)result;
	puts("unpinned");
}

static json_object *match_params(const struct arguments *arguments)
{
	json_object *params = json_object_new_object();

	json_set_text(params, "match", arguments->match);
	return params;
}

static int pin(const struct arguments *arguments, struct error *error)
{
	if (!arguments->match)
		return command_call(arguments, "nvmfx_get_policy", NULL, print_rules, error);

	json_object *params = match_params(arguments);

	json_set_number(params, "core", arguments->core);
	return command_call(arguments, "nvmfx_pin", params, print_pinned, error);
}

static int unpin(const struct arguments *arguments, struct error *error)
{
	return command_call(arguments, "nvmfx_unpin", match_params(arguments), print_unpinned,
			    error);
}

const struct command pin_command = {
	.name = "pin",
	.spec = {.usage = "steerctl pin",
		 .summary = "Keep matching queues on a core, now and later; or list the rules.",
		 .options = pin_options,
		 .epilogue = "A host's rule outranks a subsystem's, which outranks an address's. "
			     "Among\n"
			     "addresses, which are the hosts', the longest prefix wins.\n\n"
			     "Examples:\n"
			     "  steerctl pin host=nqn.2014-08.org.example:db1 --core 3\n"
			     "  steerctl pin 192.0.2.0/24 --core 2\n"
			     "  steerctl pin"},
	.check = check_pin,
	.run = pin,
};

const struct command unpin_command = {
	.name = "unpin",
	.spec = {.usage = "steerctl unpin",
		 .summary = "Remove a pin rule.",
		 .options = unpin_options,
		 .epilogue = "Examples:\n"
			     "  steerctl unpin 192.0.2.0/24"},
	.run = unpin,
};
