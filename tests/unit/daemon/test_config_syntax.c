/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/document/document.h"
#include "nvme/document/text.h"
#include "nvme/document/values.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

static json_object *parse(const char *text, struct error *error)
{
	return document_parse(text, strlen(text), error);
}

static void assert_json(json_object *value, const char *expected)
{
	assert_non_null(value);
	assert_string_equal(json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE),
			    expected);
	json_object_put(value);
}

static void loose_json_is_read(void **state)
{
	static const char *const cases[][2] = {
		{"# top\n{/* a\n */\"a\": [1, 2,], // end\n}//", "{\"a\":[1,2]}"},
		{"{\"a\": \"x//y /* z */ #,]\"}", "{\"a\":\"x//y /* z */ #,]\"}"},
		{"{\"NQN\": \"Mixed\", \"b\": True, \"c\": NULL}",
		 "{\"nqn\":\"Mixed\",\"b\":true,\"c\":null}"},
		{"{\"_note\": {\"x\": [1]}, \"//\": 1, \"//\": 2, \"a\":\u00a0-1}", "{\"a\":-1}"},
		{"{\"a\": \"\\u00e9\\\"\\\\\"}", "{\"a\":\"\u00e9\\\"\\\\\"}"},
		{"# \xe9\n{\"comment\": \"\xe9\", \"_\xe9\": {\"x\": [\"\xe9\"]}}", "{}"},
	};
	struct error error;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_json(parse(cases[i][0], &error), cases[i][1]);
}

static void faults_have_a_line_a_column_and_a_cause(void **state)
{
	static const char *const cases[][2] = {
		{" \n", "2:1: the file is empty"},
		{"[]", "1:1: expected the {"},
		{"{\n\"\u00e9\": 1 \"b\": 2}", "2:8: expected a comma or }"},
		{"{\"a\": [1,,2]}", "1:10: expected a value"},
		{"{\"a\": [1}", "1:9: expected a comma or ]"},
		{"{\"a\":\n[\n1", "3:2: the file ends inside what starts on line 2"},
		{"{\"a\": 1, \"A\": 2}", "1:10: \"a\" is given twice"},
		{"{'a': 1}", "1:2: found '; put text in straight double quotes"},
		{"{a: 1}", "1:2: expected a key in double quotes"},
		{"{\"a\" 1}", "1:6: expected a :"},
		{"{\"a\": tcp}", "1:7: expected a value (text goes in double quotes)"},
		{"{\"a\": NaN}", "1:7: expected a value"},
		{"{\"a\": 010}", "1:7: 010 starts with 0"},
		{"{\"a\": \"b\n\"}", "1:7: this string does not end"},
		{"{\"a\": \"C:\\disk\"}", "1:7: this string has a bad escape"},
		{"{\"a\": \"b\\u0000c\"}", "1:7: this string has a NUL"},
		{"{\"a\": [\"\u00e9\xe9\"]}", "1:10: byte 0xe9 is not UTF-8 text; convert the "
					      "file, as with `iconv -f WINDOWS-1252"},
		{"{/* a", "1:2: this comment has no */"},
		{"{}\n{}", "2:1: expected nothing after the last }"},
	};
	struct error error;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_null(parse(cases[i][0], &error));
		error.text[strlen(cases[i][1])] = '\0';
		assert_string_equal(error.text, cases[i][1]);
	}
}

static void every_truncation_is_refused(void **state)
{
	static const char whole[] = "{/*c*/\"a\\\"\": [1.5, true, {\"b\": \"\\\\\"}], #d\n}";
	struct error error;

	(void)state;
	for (size_t length = 0; length < strlen(whole); length++) {
		char *part = strndup(whole, length);

		assert_null(parse(part, &error));
		free(part);
	}
}

static void nesting_is_limited(void **state)
{
	char text[2 * DOCUMENT_MAX_NESTING + 16] = "{\"a\":";
	size_t start = strlen(text), arrays = DOCUMENT_MAX_NESTING - 1;
	struct error error;

	(void)state;
	memset(text + start, '[', arrays);
	memset(text + start + arrays, ']', arrays);
	text[start + 2 * arrays] = '}';
	assert_json(parse(text, &error), text);
	text[start + arrays] = '[';
	assert_null(parse(text, &error));
	assert_non_null(strstr(error.text, "nests deeper than the limit of 32"));
}

static void values_are_limited(void **state)
{
	char *text = calloc(DOCUMENT_MAX_VALUES + 2, strlen("null,"));
	char *end = stpcpy(text, "{\"a\":[");
	struct error error;

	(void)state;
	for (int i = 0; i < DOCUMENT_MAX_VALUES; i++)
		end = stpcpy(end, "null,");
	assert_null(parse(text, &error));
	assert_non_null(strstr(error.text, "more than the limit of 2000000 values"));
	free(text);
}

static json_object *parse_repeated(const char *element, unsigned count, struct error *error)
{
	char *text = calloc(count + 8, strlen(element));
	char *end = stpcpy(text, "{\"a\":[");

	for (unsigned i = 0; i < count; i++)
		end = stpcpy(end, element);
	stpcpy(end, "]}");

	json_object *root = parse(text, error);

	free(text);
	return root;
}

static void a_flood_of_empty_objects_is_refused_early(void **state)
{
	static const char *const floods[] = {"{},", "[],", "{\"a\":{}},"};
	struct error error;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(floods); i++) {
		assert_null(parse_repeated(floods[i], 100000, &error));
		assert_non_null(strstr(error.text, "are empty or nearly so"));
		assert_in_range(strtoul(error.text + strlen("1:"), NULL, 10), 1, 128 * KIB);
	}

	/* The densest that a configuration can be. */
	json_object *root =
		parse_repeated("{\"nsid\":1,\"device\":{\"path\":\"/a\"}},", 30000, &error);

	assert_int_equal(json_count(json_get(root, "a")), 30000);
	json_object_put(root);
}

static void a_part_knows_its_line_and_path(void **state)
{
	struct error error;
	json_object *root =
		parse("{\"x\": {\"y\": []}, /*\n*/ \"a\": [{},\n{\"b\":\n{}}]}", &error);
	json_object *part = json_get(json_at(json_get(root, "a"), 1), "b");
	char path[32];

	(void)state;
	assert_int_equal(document_line(part), 4);
	document_path(root, part, path, sizeof(path));
	assert_string_equal(path, "a[1].b");
	document_path(root, part, path, 3);
	assert_string_equal(path, "a[");
	json_object_put(root);
}

static char *read_bytes(const char *bytes, size_t count, struct error *error)
{
	int fd = memfd_create("config", MFD_CLOEXEC);
	char path[32];
	size_t length;

	assert_int_equal(write(fd, bytes, count), count);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);

	char *text = config_text_read(path, &length, error);

	close(fd);
	return text;
}

#define BYTES(literal) literal, sizeof(literal) - 1

static void byte_order_mark_and_line_ends_give_the_same_text(void **state)
{
	static const char *const cases[] = {"{\n\u00e9", "\ufeff{\r\n\u00e9", "{\r\u00e9"};
	struct error error;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		char *text = read_bytes(cases[i], strlen(cases[i]), &error);

		assert_non_null(text);
		assert_string_equal(text, "{\n\u00e9");
		free(text);
	}
}

static void utf16_and_utf32_are_refused_by_name(void **state)
{
	static const struct {
		const char *bytes;
		size_t count;
	} cases[] = {
		{BYTES("\xff\xfe{\0}\0")}, {BYTES("{\0}\0")},
		{BYTES("\xfe\xff\0{\0}")}, {BYTES("\xff\xfe\0\0{\0\0\0}\0\0\0")},
		{BYTES("\0\0\0{\0\0\0}")},
	};
	struct error error;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_null(read_bytes(cases[i].bytes, cases[i].count, &error));
		assert_int_equal(error.code, -EILSEQ);
		assert_non_null(strstr(error.text, "is UTF-16, UTF-32"));
		assert_non_null(strstr(error.text, "`iconv -f UTF-16 -t UTF-8`"));
	}
}

static void what_is_not_a_text_file_is_refused(void **state)
{
	struct error error;
	size_t length;

	(void)state;
	assert_null(config_text_read("/dev/zero", &length, &error));
	assert_int_equal(error.code, -EFBIG);
	assert_null(config_text_read("/", &length, &error));
	assert_int_equal(error.code, -EISDIR);
	assert_null(document_parse(BYTES("{}\0{}"), &error));
}

static void values_take_the_type_that_is_wanted(void **state)
{
	static const struct rpc_param inner[] = {{"n", .decode = rpc_decode_number}, {0}};
	static const struct rpc_param table[] = {
		{"o", RPC_OBJECT(inner)},
		{"n", .decode = rpc_decode_number},
		{"f", .decode = rpc_decode_flag},
		{"t", .decode = rpc_decode_text},
		{"r", RPC_REFUSED("that")},
		{"treq", .decode = rpc_decode_text},
		{0},
	};
	static const char *const cases[][2] = {
		{"{\"n\":\" 010 \",\"o\":{\"n\":\"0x10\"}}", "{\"n\":10,\"o\":{\"n\":16}}"},
		{"{\"n\":4e3,\"f\":\"Yes\",\"t\":4420}", "{\"n\":4000,\"f\":true,\"t\":\"4420\"}"},
		{"{\"f\":0,\"r\":\"0\",\"t\":\" a \"}", "{\"f\":false,\"r\":false,\"t\":\" a \"}"},
		{"{\"n\":\"\u00a07\",\"treq\":\"not\u00a0required\u00a0\",\"t\":\"a\u00a0\"}",
		 "{\"n\":7,\"treq\":\"not required\",\"t\":\"a\u00a0\"}"},
		{"{\"n\":\"4k\",\"f\":2,\"o\":[1]}", "{\"n\":\"4k\",\"f\":2,\"o\":[1]}"},
		{"{\"n\":\"\",\"f\":\"\",\"r\":\"key\"}", "{\"n\":\"\",\"f\":\"\",\"r\":\"key\"}"},
	};
	struct error error;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		json_object *object = parse(cases[i][0], &error);

		values_normalize(table, object);
		assert_json(object, cases[i][1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(loose_json_is_read),
		cmocka_unit_test(faults_have_a_line_a_column_and_a_cause),
		cmocka_unit_test(every_truncation_is_refused),
		cmocka_unit_test(nesting_is_limited),
		cmocka_unit_test(values_are_limited),
		cmocka_unit_test(a_flood_of_empty_objects_is_refused_early),
		cmocka_unit_test(a_part_knows_its_line_and_path),
		cmocka_unit_test(byte_order_mark_and_line_ends_give_the_same_text),
		cmocka_unit_test(utf16_and_utf32_are_refused_by_name),
		cmocka_unit_test(what_is_not_a_text_file_is_refused),
		cmocka_unit_test(values_take_the_type_that_is_wanted),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
