/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Command lines are read by argp. This adds -h, --version, subcommands, and errors in the project's
 * form: left to itself, argp would print what was typed, keys and control characters included.
 *
 * A parser is an ordinary argp parser without children. To refuse something, it fills
 * option_error(state) and returns the negative code. The option's name is then put before the text.
 */
#pragma once

#include "nvme/support/error.h"

#include <argp.h>

#define EXIT_USAGE 2	     /* a mistake in the command line */
#define OPTION_FIRST_KEY 256 /* argp gives keys from here on no short option */
#define OPTION_LIST_MAX 256

/* The values of an option that may be repeated. */
struct option_list {
	const char *values[OPTION_LIST_MAX];
	unsigned count;
};

int option_list_add(struct option_list *list, const char *value, unsigned limit,
		    struct error *error);

static inline struct error *option_error(const struct argp_state *state)
{
	return state->hook;
}

/* Exits after --help or --version. argv[0] becomes `name`, such as "nvmfxperf identify". */
int options_parse(const struct argp *argp, const char *name, int argc, char **argv, void *settings,
		  struct error *error);

/*
 * A subcommand. Its options may be given only once, unless the name of the value ends in "...".
 * It needs an argument if its `args_doc` starts with one that is not in brackets.
 *
 * One with `commands` is a group, such as `nvmfxd ns`. Of the rest it has only `argp.doc`, and in
 * `argp.options` those that may also precede its commands.
 */
struct command {
	const char *name;
	struct argp argp;
	void *settings; /* the parser's input, filled with the defaults */
	/* Returns an exit status, or a negative errno, which stands for EXIT_FAILURE. */
	int (*run)(void *settings, struct error *error);
	const struct command *const *commands; /* ends with NULL */
};

struct program {
	const char *name, *summary, *epilogue;
	const struct argp_option *options;     /* those that may also precede the command */
	const struct command *const *commands; /* ends with NULL */
};

/* Runs the command that argv names. Returns the exit status, and in `error` what to print, if any.
 */
int program_run(const struct program *program, int argc, char **argv, struct error *error);
