/* SPDX-License-Identifier: BSD-3-Clause */
/* Tables, in a process whose locale is "C". */
#include "nvme/support/table.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static void expect_table(const struct column *columns, const char *json, const char *expected)
{
	json_object *rows = json_tokener_parse(json);
	char *text;
	size_t size;
	FILE *stream = open_memstream(&text, &size);

	table_write(stream, "  ", columns, rows);
	fclose(stream);
	assert_string_equal(text, expected);
	free(text);
	json_object_put(rows);
}

static void text_is_escaped_and_aligned_by_its_width_on_screen(void **state)
{
	static const struct column columns[] = {
		{"HOST", COLUMN_TEXT, .key = "host"},
		{"UP", COLUMN_TEXT, .key = "up"},
		{0},
	};

	(void)state;
	expect_table(columns,
		     "[{'host': 'größe', 'up': true}, {'host': '日本', 'up': false},"
		     " {'host': '\\u001b\\n', 'up': null}, {'host': ''}]",
		     "  HOST      UP\n"
		     "  größe     yes\n"
		     "  日本      no\n"
		     "  \\x1b\\x0a  -\n"
		     "  -         -\n");
}

static void numbers_are_formatted_and_aligned_to_the_right(void **state)
{
	static const struct column columns[] = {
		{"N", COLUMN_NUMBER, .key = "n"},
		{"P99", COLUMN_TENTHS, "latency", "p99"},
		{"SIZE", COLUMN_SIZE, .key = "bytes"},
		{"LOAD", COLUMN_PERCENT, .key = "load"},
		{0},
	};

	(void)state;
	expect_table(
		columns,
		"[{'n': 9007199254740993, 'latency': {'p99': 12.34}, 'bytes': 1536, 'load': 1},"
		" {'n': 2.7, 'load': 0.25}]",
		"                 N   P99     SIZE  LOAD\n"
		"  9007199254740993  12.3  1.5 KiB  100%\n"
		"                 3     -        -   25%\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(text_is_escaped_and_aligned_by_its_width_on_screen),
		cmocka_unit_test(numbers_are_formatted_and_aligned_to_the_right),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
