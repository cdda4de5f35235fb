/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl pin` and `steerctl unpin`. */
#include "nvme/support/parse.h"
#include "nvme/support/table.h"
#include "tools/steerctl/command.h"

#include <errno.h>
#include <inttypes.h>

static const struct argp_option pin_options[] = {
	{"MATCH", .flags = OPTION_DOC,
	 .doc = "host=NQN, subsystem=NQN, address=ADDR[/PREFIX], or a bare NQN or ADDR[/PREFIX]"},
	{"core", OPTION_CORE, "N", .doc = "the core that serves what matches"},
	{"path", OPTION_PATH, "PATH", .doc = "the path that it takes: xdp or socket"},
	COMMON_OPTIONS,
	{0},
};

static const struct argp_option unpin_options[] = {
	{"MATCH", .flags = OPTION_DOC, .doc = "a rule, as `steerctl pin` lists it"},
	COMMON_OPTIONS,
	{0},
};

static error_t parse_match(int key, char *value, struct argp_state *state)
{
	struct arguments *arguments = state->input;

	if (key != ARGP_KEY_ARG || state->arg_num > 0)
		return parse_common_option(key, value, state);
	arguments->match = value;
	return 0;
}

static error_t parse_pin(int key, char *value, struct argp_state *state)
{
	static const char *const paths[] = {"xdp", "socket", NULL};
	struct arguments *arguments = state->input;
	struct error *error = option_error(state);
	bool has_place = arguments->core != NO_CORE || arguments->path;

	if (key == OPTION_PATH) {
		arguments->path = value;
		return parse_choice(value, paths, error) < 0 ? error->code : 0;
	}
	if (key != ARGP_KEY_END)
		return parse_match(key, value, state);
	if (arguments->match && !has_place)
		return error_set(
			error, -EINVAL,
			"the destination is missing; give --core N, --path xdp|socket or both");
	if (!arguments->match && has_place)
		return error_set(error, -EINVAL, "MATCH is missing; see `steerctl pin --help`");
	return 0;
}

static void print_rules(const struct arguments *arguments, json_object *policy)
{
	static const struct column columns[] = {
		{"CORE", COLUMN_NUMBER, .key = "core"},
		{"PATH", COLUMN_TEXT, .key = "path"},
		{"FLOWS", COLUMN_NUMBER, .key = "flows"},
		{"MATCH", COLUMN_TEXT, .key = "match"},
		{0},
	};
	json_object *pins = json_get(policy, "pins");

	(void)arguments;
	if (json_count(pins))
		table_write(stdout, "", columns, pins);
	else
		puts("nothing is pinned");
}

static void print_pinned(const struct arguments *arguments, json_object *result)
{
	printf("pinned to ");
	if (arguments->core != NO_CORE)
		printf("core %" PRIu64 "%s", arguments->core, arguments->path ? " and " : "");
	if (arguments->path)
		printf("the %s path", arguments->path);
	printf("; ");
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

static int pin(void *input, struct error *error)
{
	const struct arguments *arguments = input;

	if (!arguments->match)
		return command_call(arguments, "nvmfx_get_policy", NULL, print_rules, error);

	json_object *params = match_params(arguments);

	if (arguments->core != NO_CORE)
		json_set_number(params, "core", arguments->core);
	if (arguments->path)
		json_set_text(params, "path", arguments->path);
	return command_call(arguments, "nvmfx_pin", params, print_pinned, error);
}

static int unpin(void *arguments, struct error *error)
{
	return command_call(arguments, "nvmfx_unpin", match_params(arguments), print_unpinned,
			    error);
}

const struct command pin_command = {
	.name = "pin",
	.argp = {pin_options, parse_pin, "[MATCH]",
		 .doc = "Keep matching queues on a core or a path, now and later; or list the "
			"rules.\v"
			"A host's rule outranks a subsystem's, which outranks an address's. Among\n"
			"addresses, which are the hosts', the longest prefix wins.\n\n"
			"Examples:\n"
			"  steerctl pin host=nqn.2014-08.org.example:db1 --core 3\n"
			"  steerctl pin 192.0.2.0/24 --core 2\n"
			"  steerctl pin 192.0.2.7 --path xdp\n"
			"  steerctl pin"},
	.settings = DEFAULT_ARGUMENTS,
	.run = pin,
};

const struct command unpin_command = {
	.name = "unpin",
	.argp = {unpin_options, parse_match, "MATCH",
		 .doc = "Remove a pin rule.\v"
			"Examples:\n"
			"  steerctl unpin 192.0.2.0/24"},
	.settings = DEFAULT_ARGUMENTS,
	.run = unpin,
};
