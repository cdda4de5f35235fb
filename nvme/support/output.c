/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/output.h"

#include "nvme/support/log.h"

#include <errno.h>
#include <stdio.h>

void output_set_escaped(json_object *object, const char *key, const char *text)
{
	char escaped[4 * KIB];

	log_escape(escaped, sizeof(escaped), text);
	json_set_text(object, key, escaped);
}

void output_print_json(json_object *value)
{
	puts(json_object_to_json_string_ext(value, JSON_FOR_PEOPLE));
}

int output_flush(const char *what, struct error *error)
{
	if (fflush(stdout) != 0 || ferror(stdout))
		return error_set(error, -EIO, "cannot write %s: %m", what);
	return 0;
}

int output_print_error(const char *program, const struct error *error, int exit_status)
{
	char text[4 * sizeof(error->text)];

	log_escape(text, sizeof(text), error->text);
	fprintf(stderr, "%s: %s\n", program, text);
	return exit_status;
}
