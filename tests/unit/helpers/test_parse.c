/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/parse.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void sizes_are_binary_in_every_spelling(void **state)
{
	static const struct {
		const char *text;
		uint64_t bytes;
	} cases[] = {
		{"0", 0},	 {"0512", 512},	     {"7B", 7},
		{"4k", 4096},	 {"4KB", 4096},	     {"3MiB", 3 << 20},
		{"1g", 1 << 30}, {"2T", 2ULL << 40}, {"15E", 15ULL << 60},
	};
	struct error error;
	uint64_t bytes;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(parse_size(cases[i].text, &bytes, &error), 0);
		assert_int_equal(bytes, cases[i].bytes);
	}
}

static void bad_sizes_are_refused(void **state)
{
	static const char *const texts[] = {"",	   "K",	  "-1",	  "+1",
					    " 1",  "1 K", "1.5G", "0x10",
					    "1Ki", "1KK", "16E",  "18446744073709551616"};
	struct error error;
	uint64_t bytes;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		assert_true(parse_size(texts[i], &bytes, &error) < 0);
}

static void sizes_print_a_fraction_only_if_they_have_one(void **state)
{
	char text[SIZE_TEXT_SIZE];

	(void)state;
	assert_string_equal(format_size(1023, text), "1023 B");
	assert_string_equal(format_size(256 * MIB, text), "256 MiB");
	assert_string_equal(format_size(1536 * MIB, text), "1.5 GiB");
	assert_string_equal(format_size(UINT64_MAX, text), "16.0 EiB");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_are_binary_in_every_spelling),
		cmocka_unit_test(bad_sizes_are_refused),
		cmocka_unit_test(sizes_print_a_fraction_only_if_they_have_one),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
