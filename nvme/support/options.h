/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Command lines. Each option is declared once, in a table that also gives the help:
 *
 *	static const struct option_spec options[] = {
 *		{"depth", "N", "commands in flight", OPTION_NUMBER(struct job, depth, 1, 1024)},
 *		{"verify", NULL, "check what is read", OPTION_FLAG(struct job, verify)},
 *		{0},
 *	};
 *
 * Both `--name VALUE` and `--name=VALUE` work. Names are never abbreviated, so a new option cannot
 * change what an old script means. Fields of options that are not given keep their values.
 */
#pragma once

#include "nvme/support/error.h"

#define OPTIONS_MAX 64	    /* in one table */
#define OPTION_LIST_MAX 256 /* values of one repeated option */
#define OPTIONS_HELP_PRINTED 1

struct option_spec {
	const char *name;	/* without the dashes; NULL ends the table */
	const char *value_name; /* NULL if it takes no value */
	const char *help;	/* NULL hides it */
	/* Stores `text`, which lasts as long as argv, in the settings' field at `offset`. */
	int (*store)(const struct option_spec *option, const char *text, void *field,
		     struct error *error);
	size_t offset;
	bool repeatable;
	bool positional; /* a word without dashes, known by its `value_name` */
	bool optional;	 /* a positional word that may be left out; the others are required */
	uint64_t minimum, maximum;
	const char *const *choices;
};

struct option_list {
	const char *values[OPTION_LIST_MAX];
	unsigned count;
};

struct command_spec {
	const char *usage; /* such as "nvmfxd start" */
	const char *summary;
	const struct option_spec *options;
	const char *epilogue; /* ends the help; may be NULL */
};

/*
 * Parses argv[1] onwards into `settings`. Returns 0, a negative errno, or OPTIONS_HELP_PRINTED
 * after it has answered --help or -h on standard output.
 */
int options_parse(const struct command_spec *command, int argc, char **argv, void *settings,
		  struct error *error);

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and member names. */

/* Does not compile unless the field has the type that the option stores. */
#define OPTION_FIELD(type, field, field_type)                                                      \
	.offset = _Generic(((type *)0)->field, field_type : offsetof(type, field))

#define OPTION_FLAG(type, field) .store = option_store_flag, OPTION_FIELD(type, field, bool)
#define OPTION_TEXT(type, field) .store = option_store_text, OPTION_FIELD(type, field, const char *)
#define OPTION_LIST(type, field)                                                                   \
	.store = option_store_list, .repeatable = true,                                            \
	OPTION_FIELD(type, field, struct option_list)
#define OPTION_NUMBER(type, field, least, most)                                                    \
	.store = option_store_number, .minimum = (least), .maximum = (most),                       \
	OPTION_FIELD(type, field, uint64_t)
#define OPTION_SIZE(type, field, least, most)                                                      \
	.store = option_store_size, .minimum = (least), .maximum = (most),                         \
	OPTION_FIELD(type, field, uint64_t)
/* Stores the index in the NULL-ended `names`, in an enum or an unsigned. */
#define OPTION_CHOICE(type, field, names)                                                          \
	.store = option_store_choice, .choices = (names), OPTION_FIELD(type, field, unsigned)

/* NOLINTEND(bugprone-macro-parentheses) */

typedef int option_store_t(const struct option_spec *option, const char *text, void *field,
			   struct error *error);

option_store_t option_store_flag, option_store_text, option_store_list, option_store_number,
	option_store_size, option_store_choice;
