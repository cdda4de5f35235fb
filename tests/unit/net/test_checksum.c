/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/engine/checksum.h"
#include "nvmfx/util.h"

#include <arpa/inet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define LARGE (300 * KIB)

static uint8_t source[LARGE];

static void fill_source(void)
{
	for (uint32_t i = 0; i < LARGE; i++)
		source[i] = (i * i + i) * 2654435761U >> 24;
}

static uint16_t reference(const uint8_t *bytes, size_t length)
{
	uint32_t sum = 0;

	for (size_t i = 0; i < length; i++) {
		sum += i % 2 ? bytes[i] : bytes[i] << 8;
		if (sum > 0xffff)
			sum -= 0xffff;
	}
	return htons(sum);
}

/* Sums in two pieces, with and without vectors and copying. */
static void check(const uint8_t *bytes, size_t length, size_t cut)
{
	static uint8_t copy[LARGE + 64];
	uint8_t *to = copy + 1 + length % 32;
	uint16_t expected = reference(bytes, length);

	for (int vectors = 0; vectors < 2; vectors++) {
		struct checksum plain = {0}, copying = {0};

		checksum_allow_vectors(vectors);
		memset(to - 1, 0x5a, length + 2);
		checksum_add(&plain, bytes, cut);
		checksum_add(&plain, bytes + cut, length - cut);
		checksum_add_copying(&copying, to, bytes, cut);
		checksum_add_copying(&copying, to + cut, bytes + cut, length - cut);
		assert_int_equal(plain.sum, expected);
		assert_int_equal(copying.sum, expected);
		assert_int_equal(plain.length, length);
		assert_int_equal(memcmp(to, bytes, length), 0);
		memset(to, 0x5a, length);
		payload_copy(to, bytes, length);
		assert_int_equal(memcmp(to, bytes, length), 0);
		assert_true(to[-1] == 0x5a && to[length] == 0x5a);
	}
}

static void the_example_of_rfc_1071(void **state)
{
	const uint8_t bytes[] = {0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7};
	struct checksum checksum = {0};

	(void)state;
	checksum_add(&checksum, bytes, sizeof(bytes));
	assert_int_equal(ntohs(checksum.sum), 0xddf2);
}

/* With no slack the bytes end where the array does, so that ASan sees a read too far. */
static void every_length_and_alignment(void **state)
{
	(void)state;
	fill_source();
	for (size_t length = 0; length <= KIB + 200; length++) {
		for (size_t slack = 0; slack < 32; slack++)
			check(source + LARGE - slack - length, length, 0);
	}
}

static void every_cut(void **state)
{
	(void)state;
	fill_source();
	for (size_t cut = 0; cut <= 301; cut++)
		check(source, 301, cut);
}

static void long_and_extreme_inputs_do_not_overflow(void **state)
{
	const uint8_t values[] = {0x00, 0x7f, 0x80, 0xff};

	(void)state;
	fill_source();
	check(source, LARGE, 1);
	for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
		memset(source, values[i], LARGE);
		check(source, LARGE, 0);
		check(source, 64 * KIB - 1, 0);
		check(source + 2, 64 * KIB, 0);
	}
}

static void folding_carries_all_the_way(void **state)
{
	(void)state;
	assert_int_equal(checksum_fold(0), 0);
	assert_int_equal(checksum_fold(0x1ffff), 1);
	assert_int_equal(checksum_fold(UINT64_MAX), 0xffff);
	assert_int_equal(checksum_fold(0xffffffff00010000), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_example_of_rfc_1071),
		cmocka_unit_test(every_length_and_alignment),
		cmocka_unit_test(every_cut),
		cmocka_unit_test(long_and_extreme_inputs_do_not_overflow),
		cmocka_unit_test(folding_carries_all_the_way),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
