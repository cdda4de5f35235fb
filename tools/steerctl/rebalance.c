/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl rebalance`. */
#include "tools/steerctl/command.h"

static void print(const struct arguments *arguments, json_object *result)
{
	(void)arguments;
	print_moved(result);
}

static int run(const struct arguments *arguments, struct error *error)
{
	return command_call(arguments, "nvmfx_rebalance", NULL, print, error);
}

const struct command rebalance_command = {
	.name = "rebalance",
	.spec = {.usage = "steerctl rebalance",
		 .summary = "Even out load and queues over the cores, once.",
		 .options = common_options,
		 .epilogue = "Pinned queues stay. Those that `move` placed may go elsewhere.\n\n"
			     "Examples:\n"
			     "  steerctl rebalance"},
	.run = run,
};
