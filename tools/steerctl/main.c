/* SPDX-License-Identifier: BSD-3-Clause */
/* steerctl: shows where nvmfxd serves each queue, and moves queues. */
#include "nvme/support/log.h"
#include "tools/steerctl/command.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXIT_USAGE 2

static const struct command *const commands[] = {
	&flows_command, &cores_command,	 &top_command,	     &move_command, &pin_command,
	&unpin_command, &policy_command, &rebalance_command, &rpc_command,  &save_command,
};

static int complain(const struct error *error, int exit_status)
{
	char text[4 * sizeof(error->text)];

	log_escape(text, sizeof(text), error->text);
	fprintf(stderr, "steerctl: %s\n", text);
	return exit_status;
}

static void print_help(void)
{
	puts("Usage: steerctl [--rpc-socket PATH] [--json] COMMAND [ARGUMENT]...\n"
	     "Show where nvmfxd serves each queue, and move queues while they run.\n");
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		printf("  %-11s%s\n", commands[i]->name, commands[i]->spec.summary);
	puts("  --version  Print the version.\n\n"
	     "Examples:\n"
	     "  steerctl flows\n"
	     "  steerctl move 7 --core 3\n"
	     "  steerctl pin 192.0.2.0/24 --core 2\n"
	     "  steerctl policy dynamic\n\n"
	     "`steerctl COMMAND --help` says more about a command.");
}

/* The index of the first word that is not an option that every command takes, or `argc`. */
static int skip_common_options(int argc, char **argv)
{
	static const char with_value[] = "--rpc-socket=";

	for (int i = 1; i < argc; i++) {
		if (strcmp(argv[i], "--rpc-socket") == 0)
			i++;
		else if (strcmp(argv[i], "--json") != 0 &&
			 strncmp(argv[i], with_value, strlen(with_value)) != 0)
			return i;
	}
	return argc;
}

static int run(const struct command *command, int argc, char **argv)
{
	struct arguments arguments = {.core = NO_CORE};
	struct error error;
	int result = options_parse(&command->spec, argc, argv, &arguments, &error);

	if (result < 0 || (result == 0 && command->check && command->check(&arguments, &error) < 0))
		return complain(&error, EXIT_USAGE);
	if (result == 0 && command->run(&arguments, &error) < 0)
		return complain(&error, EXIT_FAILURE);
	return EXIT_SUCCESS;
}

static int dispatch(int argc, char **argv)
{
	int position = skip_common_options(argc, argv);
	struct error error;

	if (position == argc) {
		error_set(&error, -EINVAL,
			  "a command is missing; try `steerctl flows`, or see `steerctl --help`");
		return complain(&error, EXIT_USAGE);
	}

	const char *word = argv[position];

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (strcmp(word, commands[i]->name) != 0)
			continue;
		/* Without its name, the words on both sides of it are the command's. */
		memmove(argv + position, argv + position + 1, (argc - position) * sizeof(*argv));
		return run(commands[i], argc - 1, argv);
	}
	if (strcmp(word, "--version") == 0) {
		puts("steerctl " NVMFX_VERSION);
	} else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
		print_help();
	} else {
		error_set(&error, -EINVAL, "unknown command \"%s\"; see `steerctl --help`", word);
		return complain(&error, EXIT_USAGE);
	}
	return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	int exit_status = dispatch(argc, argv);
	struct error error;

	if (exit_status == EXIT_SUCCESS && (fflush(stdout) != 0 || ferror(stdout))) {
		error_set(&error, -errno, "cannot write the output: %s", strerror(errno));
		return complain(&error, EXIT_FAILURE);
	}
	return exit_status;
}
