/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/options.h"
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

struct job {
	uint64_t depth, size;
};

static int parse_one(char *word, struct job *job, struct error *error)
{
	static const struct option_spec options[] = {
		{"depth", "N", "", OPTION_NUMBER(struct job, depth, 1, 8)},
		{"size", "SIZE", "", OPTION_SIZE(struct job, size, 512, MIB)},
		{0},
	};
	static const struct command_spec command = {.usage = "job", .options = options};

	return options_parse(&command, 2, (char *[]){"job", word}, job, error);
}

static void options_keep_to_their_bounds(void **state)
{
	struct job job = {.size = 4096};
	struct error error;

	(void)state;
	assert_int_equal(parse_one("--depth=8", &job, &error), 0);
	assert_int_equal(job.depth, 8);
	assert_int_equal(job.size, 4096);
	assert_int_equal(parse_one("--size=1M", &job, &error), 0);
	assert_int_equal(job.size, MIB);
	assert_true(parse_one("--depth=9", &job, &error) < 0);
	assert_string_equal(error.text, "--depth: \"9\" is not a whole number from 1 to 8");
	assert_true(parse_one("--size=511", &job, &error) < 0);
	assert_string_equal(error.text, "--size: \"511\" is not a size from 512 B to 1 MiB");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_are_binary_in_every_spelling),
		cmocka_unit_test(bad_sizes_are_refused),
		cmocka_unit_test(sizes_print_a_fraction_only_if_they_have_one),
		cmocka_unit_test(options_keep_to_their_bounds),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
