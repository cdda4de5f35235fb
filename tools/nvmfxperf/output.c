/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/nvmfxperf/output.h"

#include "nvme/support/log.h"

#include <stdio.h>

void output_set_escaped(json_object *object, const char *key, const char *text)
{
	char escaped[4 * KIB];

	log_escape(escaped, sizeof(escaped), text);
	json_set_text(object, key, escaped);
}

void output_print_json(json_object *document)
{
	puts(json_object_to_json_string_ext(document, JSON_C_TO_STRING_PRETTY |
							      JSON_C_TO_STRING_SPACED |
							      JSON_C_TO_STRING_NOSLASHESCAPE));
}
