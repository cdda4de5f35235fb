/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/document/values.h"

#include "nvme/document/document.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_EXACT_DOUBLE 0x1p53
#define MAX_TABLE_NESTING 8

/* The text of a string, number or flag without the space around it; empty if it is long. */
struct word {
	char text[80];
};

static struct word word_of(json_object *value)
{
	struct word word = {""};
	size_t length = 0;

	for (const char *at = json_object_get_string(value); *at; at++) {
		char byte = *at;

		if (strncmp(at, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)) == 0) {
			at += strlen(NO_BREAK_SPACE) - 1;
			byte = ' ';
		}
		if (length < sizeof(word.text) - 1 && (length || !isspace((uint8_t)byte)))
			word.text[length++] = byte;
		else if (!isspace((uint8_t)byte))
			return (struct word){""};
	}
	while (length && isspace((uint8_t)word.text[length - 1]))
		word.text[--length] = '\0';
	return word;
}

static bool is_among(const char *text, const char *const *words)
{
	for (; *words; words++)
		if (strcasecmp(text, *words) == 0)
			return true;
	return false;
}

static json_object *as_flag(json_object *value)
{
	static const char *const yes[] = {"true", "1", "1.0", "yes", "y", "on", NULL};
	static const char *const no[] = {"false", "0", "0.0", "no", "n", "off", NULL};
	const struct word word = word_of(value);

	if (!is_among(word.text, yes) && !is_among(word.text, no))
		return NULL;
	return json_object_new_boolean(is_among(word.text, yes));
}

static json_object *as_number(json_object *value)
{
	if (json_object_is_type(value, json_type_double)) {
		double real = json_object_get_double(value);
		bool fits = real > -LARGEST_EXACT_DOUBLE && real < LARGEST_EXACT_DOUBLE;

		return fits && real == (double)(int64_t)real ? json_object_new_int64((int64_t)real)
							     : NULL;
	}

	const struct word word = word_of(value);
	char *end;

	errno = 0;

	long long whole = strtoll(word.text, &end, strncasecmp(word.text, "0x", 2) == 0 ? 16 : 10);

	return end == word.text || *end || errno ? NULL : json_object_new_int64(whole);
}

static json_object *as_trimmed_text(json_object *value)
{
	const struct word word = word_of(value);

	return word.text[0] ? json_object_new_string(word.text) : NULL;
}

/* NULL to keep the value. */
static json_object *convert(const struct rpc_param *param, json_object *value)
{
	/* In names and paths, space may be meant. */
	static const char *const never_spaced[] = {"trtype", "adrfam", "traddr", "trsvcid",
						   "treq",   "tsas",   "state",	 "inline_data_size",
						   NULL};
	bool is_string = json_object_is_type(value, json_type_string);
	bool is_whole = json_object_is_type(value, json_type_int);

	if (!is_string && !is_whole && !json_object_is_type(value, json_type_double))
		return NULL;
	if (param->decode == rpc_decode_flag || param->decode == rpc_decode_refused)
		return as_flag(value);
	if (param->decode == rpc_decode_number || param->decode == rpc_decode_timeout)
		return is_whole ? NULL : as_number(value);
	if (param->decode == rpc_decode_uuid || param->decode == rpc_decode_hex)
		return is_string ? as_trimmed_text(value) : NULL;
	if (param->decode == rpc_decode_text &&
	    (is_whole || (is_string && is_among(param->name, never_spaced))))
		return as_trimmed_text(value);
	return NULL;
}

void values_normalize(const struct rpc_param *table, json_object *object)
{
	struct {
		const struct rpc_param *next;
		json_object *object;
	} levels[MAX_TABLE_NESTING] = {{table, object}};

	for (size_t depth = 1; depth;) {
		const struct rpc_param *param = levels[depth - 1].next++;

		if (!param->name) {
			depth--;
			continue;
		}

		json_object *value = json_get(levels[depth - 1].object, param->name);
		json_object *converted = convert(param, value);

		if (converted) {
			json_set(levels[depth - 1].object, param->name, converted);
		} else if (param->members && depth < MAX_TABLE_NESTING) {
			levels[depth].next = param->members;
			levels[depth++].object = value;
		}
	}
}
