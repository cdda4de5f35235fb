/* SPDX-License-Identifier: BSD-3-Clause */
/* nvmfxd's commands. */
#pragma once

#include "nvme/support/options.h"

struct command {
	const char *name;
	struct command_spec spec;
	/* argv[0] is the command's name. Returns an exit status, having printed any error. */
	int (*run)(int argc, char **argv);
};

extern const struct command start_command, status_command, stop_command, check_command,
	adopt_command, bind_command, unbind_command;

#define EXIT_USAGE 2 /* a mistake in the command line */

/* Prints the error and returns `exit_status`. */
int command_fail(const struct error *error, int exit_status);

/* Returns false, with the status to exit with, after a mistake or after --help. */
bool command_parse(const struct command *command, int argc, char **argv, void *settings,
		   int *exit_status);

/* Runs the command that argv[1] names, and returns the exit status. */
int command_dispatch(int argc, char **argv);
