/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl move`. */
#include "nvme/support/parse.h"
#include "tools/steerctl/command.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const struct argp_option options[] = {
	{"ID", .flags = OPTION_DOC, .doc = "the flow, as `steerctl flows` lists it"},
	{"core", OPTION_CORE, "N", .doc = "move it to the worker on this core"},
	{"path", OPTION_PATH, "PATH",
	 .doc = "keep it on the xdp or the socket path; auto lets the daemon choose again"},
	COMMON_OPTIONS,
	{0},
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	static const char *const paths[] = {"xdp", "socket", "auto", NULL};
	struct arguments *arguments = state->input;
	struct error *error = option_error(state);

	if (key == ARGP_KEY_ARG && state->arg_num == 0)
		return parse_number(value, 0, INT64_MAX, &arguments->flow, error);
	if (key == OPTION_PATH) {
		arguments->path = value;
		return parse_choice(value, paths, error) < 0 ? error->code : 0;
	}
	if (key == ARGP_KEY_END && arguments->core == NO_CORE && !arguments->path)
		return error_set(
			error, -EINVAL,
			"the destination is missing; give --core N, --path xdp|socket or both");
	return parse_common_option(key, value, state);
}

static void print(const struct arguments *arguments, json_object *result)
{
	(void)result;
	printf("flow %" PRIu64 " is", arguments->flow);
	if (arguments->core != NO_CORE)
		printf(" on core %" PRIu64 "%s", arguments->core, arguments->path ? "," : "");
	if (arguments->path && strcmp(arguments->path, "auto") == 0)
		printf(" free to take either path");
	else if (arguments->path)
		printf(" on the %s path", arguments->path);
	putchar('\n');
}

static int run(void *input, struct error *error)
{
	const struct arguments *arguments = input;
	json_object *params = json_object_new_object();

	json_set_number(params, "id", arguments->flow);
	if (arguments->core != NO_CORE)
		json_set_number(params, "core", arguments->core);
	if (arguments->path)
		json_set_text(params, "path", arguments->path);
	return command_call(arguments, "nvmfx_move_flow", params, print, error);
}

const struct command move_command = {
	.name = "move",
	.argp = {options, parse_option, "ID",
		 .doc = "Move a running queue to another core or path.\v"
			"It returns when the move is done. If it fails, the flow stays where it "
			"was.\n\n"
			"Examples:\n"
			"  steerctl move 7 --core 3\n"
			"  steerctl move 7 --path socket\n"
			"  steerctl move 7 --core 2 --path xdp"},
	.settings = DEFAULT_ARGUMENTS,
	.run = run,
};
