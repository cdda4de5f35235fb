/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl move`. */
#include "nvme/support/parse.h"
#include "tools/steerctl/command.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

static const struct option_spec options[] = {
	{"id", "ID", "the flow, as `steerctl flows` lists it", .positional = true,
	 OPTION_NUMBER(struct arguments, flow, 0, INT64_MAX)},
	{"core", "N", "move it to the worker on this core", CORE_VALUE},
	{"path", "PATH", "move it to the xdp or the socket path",
	 OPTION_TEXT(struct arguments, path)},
	JSON_OPTION,
	RPC_SOCKET_OPTION,
	{0},
};

static int check(const struct arguments *arguments, struct error *error)
{
	static const char *const paths[] = {"xdp", "socket", NULL};

	if (arguments->core == NO_CORE && !arguments->path)
		return error_set(error, -EINVAL,
				 "where to is missing; give --core N, --path xdp|socket or both");
	if (arguments->path && parse_choice(arguments->path, paths, error) < 0)
		return error_prefix(error, "--path");
	return 0;
}

static void print(const struct arguments *arguments, json_object *result)
{
	(void)result;
	printf("flow %" PRIu64 " is", arguments->flow);
	if (arguments->core != NO_CORE)
		printf(" on core %" PRIu64 "%s", arguments->core, arguments->path ? "," : "");
	if (arguments->path)
		printf(" on the %s path", arguments->path);
	putchar('\n');
}

static int run(const struct arguments *arguments, struct error *error)
{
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
	.spec = {.usage = "steerctl move",
		 .summary = "Move a running queue to another core or path.",
		 .options = options,
		 .epilogue =
			 "It returns when the move is done. If it fails, the flow stays where it "
			 "was.\n\n"
			 "Examples:\n"
			 "  steerctl move 7 --core 3\n"
			 "  steerctl move 7 --path socket\n"
			 "  steerctl move 7 --core 2 --path xdp"},
	.check = check,
	.run = run,
};
