/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/cli/commands.h"

#include "nvme/support/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct command *const commands[] = {
	&start_command, &status_command, &stop_command,	  &check_command,
	&adopt_command, &bind_command,	 &unbind_command,
};

int command_fail(const struct error *error, int exit_status)
{
	log_error("%s", error->text);
	return exit_status;
}

bool command_parse(const struct command *command, int argc, char **argv, void *settings,
		   int *exit_status)
{
	struct error error;
	int result = options_parse(&command->spec, argc, argv, settings, &error);

	*exit_status = result < 0 ? command_fail(&error, EXIT_USAGE) : EXIT_SUCCESS;
	return result == 0;
}

static void print_help(void)
{
	puts("Usage: nvmfxd COMMAND [OPTION]...\nAn NVMe over Fabrics target with an XDP fast "
	     "path.\n");
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		printf("  %-11s%s\n", commands[i]->name, commands[i]->spec.summary);
	puts("  --version  Print the version.\n\n`nvmfxd COMMAND --help` lists a command's "
	     "options.");
}

int command_dispatch(int argc, char **argv)
{
	if (argc < 2) {
		log_error("a command is missing; try `nvmfxd start`, or see `nvmfxd --help`");
		return EXIT_USAGE;
	}
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (strcmp(argv[1], commands[i]->name) == 0)
			return commands[i]->run(argc - 1, argv + 1);
	if (strcmp(argv[1], "--version") == 0) {
		puts("nvmfxd " NVMFX_VERSION);
	} else if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
		print_help();
	} else {
		log_error("unknown command \"%s\"; see `nvmfxd --help`", argv[1]);
		return EXIT_USAGE;
	}
	return EXIT_SUCCESS;
}
