/* SPDX-License-Identifier: BSD-3-Clause */
/* steerctl: shows where nvmfxd serves each queue, and moves queues. */
#include "nvme/support/output.h"
#include "tools/steerctl/command.h"

#include <stdlib.h>

static const struct program program = {
	.name = "steerctl",
	.summary = "Show where nvmfxd serves each queue, and move queues while they run.",
	.epilogue = "Examples:\n"
		    "  steerctl flows\n"
		    "  steerctl move 7 --core 3\n"
		    "  steerctl pin 192.0.2.0/24 --core 2\n"
		    "  steerctl capture 7 -w flow.pcapng\n"
		    "  steerctl policy dynamic\n\n"
		    "`steerctl COMMAND --help` says more about a command.",
	.options = common_options,
	.commands = (const struct command *const[]){&flows_command, &cores_command, &top_command,
						    &move_command, &pin_command, &unpin_command,
						    &policy_command, &rebalance_command,
						    &slow_command, &trace_command, &capture_command,
						    &rpc_command, &save_command, NULL},
};

int main(int argc, char **argv)
{
	struct error error;
	int exit_status = program_run(&program, argc, argv, &error);

	if (exit_status == EXIT_SUCCESS && output_flush("the output", &error) < 0)
		exit_status = EXIT_FAILURE;
	return exit_status ? output_print_error(program.name, &error, exit_status) : EXIT_SUCCESS;
}
