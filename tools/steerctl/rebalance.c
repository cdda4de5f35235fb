/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl rebalance`. */
#include "tools/steerctl/command.h"

static void print(const struct arguments *arguments, json_object *result)
{
	(void)arguments;
	print_moved(result);
}

static int run(void *arguments, struct error *error)
{
	return command_call(arguments, "nvmfx_rebalance", NULL, print, error);
}

const struct command rebalance_command = {
	.name = "rebalance",
	.argp = {common_options, parse_common_option,
		 .doc = "Even out load and queues over the cores, once.\v"
			"Pinned queues stay. Those that `move` placed may go elsewhere.\n\n"
			"Examples:\n"
			"  steerctl rebalance"},
	.settings = DEFAULT_ARGUMENTS,
	.run = run,
};
