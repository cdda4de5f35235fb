/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/document/document.h"

#include "nvme/support/utf8.h"

#include <ctype.h>
#include <errno.h>
#include <json-c/json_visit.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_QUOTED 24

/* An object or array that has been opened and not yet closed. */
struct level {
	json_object *container;
	bool needs_comma;
	bool is_comment; /* it is, or lies within, a member that is dropped */
};

struct parser {
	const char *text, *at, *end;
	unsigned line; /* of `at` */
	struct level levels[DOCUMENT_MAX_NESTING];
	unsigned depth, value_count, container_count;
	json_object *dropped; /* an array that owns the members that are comments */
	struct error *error;
};

static int fail(const struct parser *parser, const char *where, const char *format, ...)
	PRINTF_LIKE(3);

static int fail(const struct parser *parser, const char *where, const char *format, ...)
{
	char cause[sizeof(parser->error->text)];
	unsigned line = 1, column = 1;
	va_list arguments;

	for (const char *byte = parser->text; byte < where; byte++) {
		line += *byte == '\n';
		column = *byte == '\n' ? 1 : column + ((*byte & 0xc0) != 0x80);
	}
	va_start(arguments, format);
	vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	return error_set(parser->error, -EINVAL, "%u:%u: %s", line, column, cause);
}

static bool next_is(const struct parser *parser, const char *text)
{
	return *parser->at == *text && strncmp(parser->at, text, strlen(text)) == 0;
}

static size_t word_length(const char *text)
{
	size_t length = 0;

	while (isalnum((uint8_t)text[length]) || (text[length] && strchr("+-._", text[length])))
		length++;
	return length;
}

static int fail_expecting(const struct parser *parser, const char *wanted)
{
	const char *at = parser->at;
	int length = MIN(word_length(at), MAX_QUOTED) ?: utf8_printable_length(at);

	if (at == parser->end && parser->depth)
		return fail(parser, at,
			    "the file ends inside what starts on line %u; was it cut short?",
			    document_line(parser->levels[parser->depth - 1].container));
	if (at == parser->end)
		return fail(parser, at, "the file is empty, or has only comments; save it again");
	if (!length)
		return fail(parser, at, "expected %s, but found byte 0x%02x; is this a text file?",
			    wanted, (uint8_t)*at);
	if (*at == '\'' || next_is(parser, "\u201c") || next_is(parser, "\u201d"))
		return fail(parser, at, "found %.*s; put text in straight double quotes", length,
			    at);
	return fail(parser, at, "expected %s, but found %.*s", wanted, length, at);
}

static int skip_space(struct parser *parser)
{
	for (;;) {
		if (isspace((uint8_t)*parser->at)) {
			parser->line += *parser->at++ == '\n';
		} else if (next_is(parser, NO_BREAK_SPACE)) {
			parser->at += strlen(NO_BREAK_SPACE);
		} else if (next_is(parser, "#") || next_is(parser, "//")) {
			while (*parser->at && *parser->at != '\n')
				parser->at++;
		} else if (next_is(parser, "/*")) {
			const char *start = parser->at;

			for (parser->at += 2; !next_is(parser, "*/"); parser->at++) {
				if (!*parser->at)
					return fail(parser, start,
						    "this comment has no */; add it");
				parser->line += *parser->at == '\n';
			}
			parser->at += 2;
		} else {
			return 0;
		}
	}
}

static json_object *unescape(const char *quoted, size_t length)
{
	json_tokener *tokener = json_tokener_new_ex(1);
	json_object *string = NULL;

	if (!tokener)
		return NULL;
	/*
	 * The string may be a secret. A buffer that is sized ahead never moves, and can be wiped in
	 * one place.
	 */
	if (printbuf_memset(tokener->pb, 0, 0, (int)length + 2) == 0)
		string = json_tokener_parse_ex(tokener, quoted, (int)length);
	explicit_bzero(tokener->pb->buf, tokener->pb->size);
	json_tokener_free(tokener);
	return string;
}

static int check_utf8(const struct parser *parser, const char *start, const char *end)
{
	for (const char *at = start; at < end; at += utf8_printable_length(at) ?: 1)
		if (*at & 0x80 && !utf8_printable_length(at))
			return fail(
				parser, at,
				"byte 0x%02x is not UTF-8 text; convert the file, as with `iconv "
				"-f WINDOWS-1252 -t UTF-8`",
				(uint8_t)*at);
	return 0;
}

static int parse_string(struct parser *parser, bool must_be_utf8, json_object **string)
{
	const char *start = parser->at, *end = start + 1;
	bool has_escapes = false;

	for (; *end != '"'; end++) {
		if (*end == '\\') {
			has_escapes = true;
			end++;
		}
		if (!*end || *end == '\n')
			return fail(parser, start,
				    "this string does not end on its line; add a \"");
	}
	if (must_be_utf8 && check_utf8(parser, start, end) < 0)
		return parser->error->code;
	parser->at = end + 1;
	*string = has_escapes ? unescape(start, parser->at - start)
			      : json_object_new_string_len(start + 1, (int)(end - start - 1));
	if (!*string)
		return fail(parser, start, "this string has a bad escape; write a \\ as \\\\");
	if (strlen(json_object_get_string(*string)) == (size_t)json_object_get_string_len(*string))
		return 0;
	json_object_put(*string);
	*string = NULL;
	return fail(parser, start, "this string has a NUL in it; remove that");
}

static int parse_numeral(struct parser *parser, const char *word, json_object **value)
{
	const char *digits = word + (*word == '-' || *word == '+');
	char *end;

	/* Read as a number, it could be octal, or a serial number that loses its zeros. */
	if (digits[0] == '0' && isdigit((uint8_t)digits[1]))
		return fail(parser, parser->at, "%s starts with 0; drop that, or put it in quotes",
			    word);
	errno = 0;

	long long whole = strtoll(word, &end, 10);

	if (!*end && errno == 0) {
		*value = json_object_new_int64(whole);
		return 0;
	}

	double real = strtod(word, &end);

	if (*end || !isdigit((uint8_t)*digits))
		return fail_expecting(parser, "a value (text goes in double quotes)");
	*value = json_object_new_double(real);
	return 0;
}

static int parse_word(struct parser *parser, json_object **value)
{
	size_t length = word_length(parser->at);
	char word[64];

	if (!length || length >= sizeof(word))
		return fail_expecting(parser, "a value");
	memcpy(word, parser->at, length);
	word[length] = '\0';
	if (strcasecmp(word, "true") == 0 || strcasecmp(word, "false") == 0)
		*value = json_object_new_boolean(strcasecmp(word, "true") == 0);
	else if (strcasecmp(word, "null") != 0 && parse_numeral(parser, word, value) < 0)
		return parser->error->code;
	parser->at += length;
	return 0;
}

/* An object or array is only opened: its members follow. A comment may hold any bytes. */
static int begin_value(struct parser *parser, bool is_comment, json_object **value)
{
	*value = NULL;
	if (++parser->value_count > DOCUMENT_MAX_VALUES)
		return fail(parser, parser->at, "the file has more than the limit of %d values",
			    DOCUMENT_MAX_VALUES);
	if (*parser->at == '"')
		return parse_string(parser, !is_comment, value);
	if (*parser->at != '{' && *parser->at != '[')
		return parse_word(parser, value);
	if (parser->depth == DOCUMENT_MAX_NESTING)
		return fail(parser, parser->at,
			    "this nests deeper than the limit of %d; check the brackets",
			    DOCUMENT_MAX_NESTING);
	if (++parser->container_count >
	    DOCUMENT_FREE_CONTAINERS + (parser->at - parser->text) / DOCUMENT_BYTES_PER_CONTAINER)
		return fail(parser, parser->at,
			    "thousands of objects or arrays up to here are empty or nearly so; is "
			    "it the right file?");
	*value = *parser->at++ == '{' ? json_object_new_object() : json_object_new_array();
	if (!*value)
		return fail(parser, parser->at, "out of memory");
	json_object_set_userdata(*value, (void *)(uintptr_t)parser->line, NULL);
	parser->levels[parser->depth++] = (struct level){*value, .is_comment = is_comment};
	return 0;
}

static bool is_comment_key(const char *key)
{
	return (*key && strchr("_#/$", *key)) || strcmp(key, "comment") == 0 ||
	       strcmp(key, "description") == 0;
}

static int parse_member_value(struct parser *parser, const struct level *level, const char *key)
{
	json_object *value;

	if (skip_space(parser) < 0)
		return parser->error->code;
	if (*parser->at != ':')
		return fail_expecting(parser, "a : after the key");
	parser->at++;
	if (skip_space(parser) < 0 ||
	    begin_value(parser, level->is_comment || is_comment_key(key), &value) < 0)
		return parser->error->code;
	if (is_comment_key(key))
		json_append(parser->dropped, value);
	else
		json_set(level->container, key, value);
	return 0;
}

static int parse_member(struct parser *parser, const struct level *level)
{
	const char *start = parser->at;
	json_object *string = NULL;
	char key[128];

	if (*start != '"')
		return fail_expecting(parser, "a key in double quotes, or }");
	if (parse_string(parser, false, &string) < 0)
		return parser->error->code;
	snprintf(key, sizeof(key), "%s", json_object_get_string(string));
	json_object_put(string);
	for (char *letter = key; *letter; letter++)
		*letter = (char)tolower((uint8_t)*letter);
	if (json_object_object_get_ex(level->container, key, NULL))
		return fail(parser, start, "\"%s\" is given twice in one object; keep one", key);
	return parse_member_value(parser, level, key);
}

/* Reads what comes next in the innermost open object or array: its end, a comma or a member. */
static int step(struct parser *parser)
{
	struct level *level = &parser->levels[parser->depth - 1];
	bool is_object = json_object_is_type(level->container, json_type_object);
	json_object *element;

	if (*parser->at == (is_object ? '}' : ']')) {
		parser->at++;
		parser->depth--;
		return 0;
	}
	if (level->needs_comma) {
		if (*parser->at != ',')
			return fail_expecting(parser, is_object ? "a comma or }" : "a comma or ]");
		parser->at++;
		level->needs_comma = false;
		return 0;
	}
	level->needs_comma = true;
	if (is_object)
		return parse_member(parser, level);
	if (begin_value(parser, level->is_comment, &element) < 0)
		return parser->error->code;
	json_append(level->container, element);
	return 0;
}

static int parse_root(struct parser *parser, json_object **root)
{
	if (skip_space(parser) < 0)
		return parser->error->code;
	if (*parser->at != '{')
		return fail_expecting(parser, "the { that starts a file of SPDK's or nvmetcli's");
	if (begin_value(parser, false, root) < 0 || skip_space(parser) < 0)
		return parser->error->code;
	while (parser->depth) {
		int result = step(parser) ?: skip_space(parser);

		if (json_has_failed())
			return fail(parser, parser->at, "out of memory");
		if (result < 0)
			return result;
	}
	return parser->at == parser->end ? 0 : fail_expecting(parser, "nothing after the last }");
}

json_object *document_parse(const char *text, size_t length, struct error *error)
{
	struct parser parser = {.text = text,
				.at = text,
				.end = text + length,
				.line = 1,
				.dropped = json_object_new_array(),
				.error = error};
	json_object *root = NULL;

	if (parse_root(&parser, &root) < 0) {
		json_object_put(root);
		root = NULL;
	}
	json_object_put(parser.dropped);
	return root;
}

unsigned document_line(json_object *container)
{
	return (uintptr_t)json_object_get_userdata(container);
}

struct search {
	json_object *wanted;
	char *path;
	size_t size;
	size_t lengths[DOCUMENT_MAX_NESTING + 1]; /* of the path to each open container */
	unsigned depth;
};

static int visit(json_object *value, int flags, json_object *parent, const char *key, size_t *index,
		 void *context)
{
	struct search *search = context;

	if (!json_object_is_type(value, json_type_object) &&
	    !json_object_is_type(value, json_type_array))
		return JSON_C_VISIT_RETURN_CONTINUE;
	if (flags & JSON_C_VISIT_SECOND) {
		search->depth--;
		return JSON_C_VISIT_RETURN_CONTINUE;
	}

	size_t length = search->lengths[search->depth];

	if (key)
		snprintf(search->path + length, search->size - length, length ? ".%s" : "%s", key);
	else if (parent)
		snprintf(search->path + length, search->size - length, "[%zu]", *index);
	search->lengths[++search->depth] = strlen(search->path);
	return value == search->wanted ? JSON_C_VISIT_RETURN_STOP : JSON_C_VISIT_RETURN_CONTINUE;
}

void document_path(json_object *root, json_object *container, char *path, size_t size)
{
	struct search search = {.wanted = container, .path = path, .size = size};

	path[0] = '\0';
	json_c_visit(root, 0, visit, &search);
}
