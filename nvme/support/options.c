/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/options.h"

#include "nvme/support/parse.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#define HELP_COLUMN 26
#define HELP_WIDTH 80

int option_store_flag(const struct option_spec *option, const char *text, void *field,
		      struct error *error)
{
	(void)option, (void)text, (void)error;
	*(bool *)field = true;
	return 0;
}

int option_store_text(const struct option_spec *option, const char *text, void *field,
		      struct error *error)
{
	(void)option, (void)error;
	*(const char **)field = text;
	return 0;
}

int option_store_list(const struct option_spec *option, const char *text, void *field,
		      struct error *error)
{
	struct option_list *list = field;
	unsigned capacity = option->maximum ? option->maximum : OPTION_LIST_MAX;

	if (list->count == capacity)
		return error_set(error, -E2BIG, "given too often; the limit is %u", capacity);
	list->values[list->count++] = text;
	return 0;
}

int option_store_number(const struct option_spec *option, const char *text, void *field,
			struct error *error)
{
	return parse_number(text, option->minimum, option->maximum, field, error);
}

int option_store_size(const struct option_spec *option, const char *text, void *field,
		      struct error *error)
{
	char least[SIZE_TEXT_SIZE], most[SIZE_TEXT_SIZE];
	uint64_t *bytes = field;

	if (parse_size(text, bytes, error) < 0)
		return error->code;
	if (*bytes < option->minimum || *bytes > option->maximum)
		return error_set(error, -ERANGE, "\"%s\" is not a size from %s to %s", text,
				 format_size(option->minimum, least),
				 format_size(option->maximum, most));
	return 0;
}

int option_store_choice(const struct option_spec *option, const char *text, void *field,
			struct error *error)
{
	int index = parse_choice(text, option->choices, error);

	if (index < 0)
		return index;
	*(unsigned *)field = index;
	return 0;
}

/* Ends a line that has reached `column` with `text`, wrapped in the right-hand column. */
static void print_description(int column, const char *text)
{
	bool must_break = column > HELP_COLUMN - 2;

	while (*text) {
		int length = (int)strcspn(text, " ");

		if (must_break || column + 1 + length > HELP_WIDTH) {
			putchar('\n');
			column = 0;
			must_break = false;
		}
		column += printf("%*s%.*s", MAX(HELP_COLUMN - column, 1), "", length, text);
		text += length + strspn(text + length, " ");
	}
	putchar('\n');
}

static void print_help(const struct command_spec *command)
{
	const struct option_spec *option;

	printf("Usage: %s [OPTION]...", command->usage);
	for (option = command->options; option->name; option++)
		if (option->positional)
			printf(option->optional ? " [%s]" : " %s", option->value_name);
	printf("\n%s\n\n", command->summary);
	for (option = command->options; option->name; option++) {
		if (!option->help)
			continue;

		int column = option->positional ? printf(" ") : printf("  --%s", option->name);

		if (option->value_name)
			column += printf(" %s%s", option->value_name,
					 option->repeatable ? "..." : "");
		print_description(column, option->help);
	}
	print_description(printf("  -h, --help"), "print this help");
	if (command->epilogue)
		printf("\n%s\n", command->epilogue);
}

struct parser {
	const struct command_spec *command;
	void *settings;
	char **next, **end; /* the words that are left */
	bool given[OPTIONS_MAX];
};

static bool *given(struct parser *parser, const struct option_spec *option)
{
	assert(option - parser->command->options < OPTIONS_MAX);
	return &parser->given[option - parser->command->options];
}

static int store(struct parser *parser, const struct option_spec *option, const char *text,
		 struct error *error)
{
	*given(parser, option) = true;
	if (option->store(option, text, (char *)parser->settings + option->offset, error) == 0)
		return 0;
	return option->positional ? error->code : error_prefix(error, "--%s", option->name);
}

static const struct option_spec *next_positional(struct parser *parser)
{
	for (const struct option_spec *option = parser->command->options; option->name; option++)
		if (option->positional && !*given(parser, option))
			return option;
	return NULL;
}

static const struct option_spec *find_option(const struct parser *parser, const char *word)
{
	if (strncmp(word, "--", 2) != 0)
		return NULL;

	const char *name = word + 2;
	size_t length = strcspn(name, "=");

	for (const struct option_spec *option = parser->command->options; option->name; option++)
		if (!option->positional && strlen(option->name) == length &&
		    strncmp(option->name, name, length) == 0)
			return option;
	return NULL;
}

static int parse_option(struct parser *parser, const char *word, struct error *error)
{
	const struct option_spec *option = find_option(parser, word);
	const char *equals = strchr(word, '=');
	const char *value = equals ? equals + 1 : NULL;

	if (!option)
		return error_set(error, -EINVAL, "unknown option %s; see `%s --help`", word,
				 parser->command->usage);
	if (*given(parser, option) && !option->repeatable)
		return error_set(error, -EINVAL, "--%s is given twice; give it once", option->name);
	if (!option->value_name) {
		if (value)
			return error_set(error, -EINVAL, "--%s takes no value; leave out \"%s\"",
					 option->name, equals);
		return store(parser, option, NULL, error);
	}
	if (!value && parser->next < parser->end && strncmp(*parser->next, "--", 2) != 0)
		value = *parser->next++;
	if (!value || !*value)
		return error_set(error, -EINVAL, "--%s needs a value; write --%s %s", option->name,
				 option->name, option->value_name);
	return store(parser, option, value, error);
}

static int parse_word(struct parser *parser, struct error *error)
{
	const char *word = *parser->next++;
	const struct option_spec *positional = next_positional(parser);

	if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
		print_help(parser->command);
		return OPTIONS_HELP_PRINTED;
	}
	if (word[0] == '-')
		return parse_option(parser, word, error);
	if (!positional)
		return error_set(error, -EINVAL, "unexpected argument \"%s\"; see `%s --help`",
				 word, parser->command->usage);
	return store(parser, positional, word, error);
}

int options_parse(const struct command_spec *command, int argc, char **argv, void *settings,
		  struct error *error)
{
	struct parser parser = {
		.command = command, .settings = settings, .next = argv + 1, .end = argv + argc};

	while (parser.next < parser.end) {
		int result = parse_word(&parser, error);

		if (result != 0)
			return result;
	}

	const struct option_spec *missing = next_positional(&parser);

	if (missing && !missing->optional)
		return error_set(error, -EINVAL, "%s is missing; see `%s --help`",
				 missing->value_name, command->usage);
	return 0;
}
