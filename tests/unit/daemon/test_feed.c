/* SPDX-License-Identifier: BSD-3-Clause */
/* The rings that carry the workers' records to a reader. */
#include "daemon/worker/feed.h"
#include "nvme/support/clock.h"

#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define RING_SIZE (4 * KIB)
#define WORKERS 3

static size_t length_of(uint32_t number)
{
	return sizeof(number) + number * 37 % 700;
}

static bool add(struct feed *feed, unsigned worker, uint32_t number)
{
	uint8_t *bytes = feed_reserve(feed, worker, length_of(number));

	if (!bytes)
		return false;
	memset(bytes, (uint8_t)number, length_of(number));
	memcpy(bytes, &number, sizeof(number));
	feed_commit(feed, worker);
	return true;
}

static uint32_t check(const struct feed_record *record)
{
	uint32_t number;

	memcpy(&number, record->bytes, sizeof(number));
	assert_int_equal(record->length, length_of(number));
	for (size_t i = sizeof(number); i < record->length; i++)
		assert_int_equal(record->bytes[i], (uint8_t)number);
	return number;
}

static void a_full_ring_drops_and_counts(void **state)
{
	struct feed feed;
	uint32_t added = 0, taken = 0;

	(void)state;
	assert_int_equal(feed_init(&feed, WORKERS, RING_SIZE), 0);
	for (uint64_t round = 1; round <= 100; round++) {
		while (add(&feed, 1, added))
			added++;
		assert_int_equal(feed_dropped(&feed), 2 * round - 1);
		feed_begin_batch(&feed, SIZE_MAX);
		for (const struct feed_record *record; (record = feed_next(&feed));)
			assert_int_equal(check(record), taken++);
		assert_false(add(&feed, 1, added)); /* the reader may still use its records */
		feed_end_batch(&feed);
		assert_true(feed_is_empty(&feed) && taken == added);
	}
	assert_true(added > 500);
	feed_destroy(&feed);
}

static void a_batch_is_bounded_and_the_rest_can_be_discarded(void **state)
{
	struct feed feed;

	(void)state;
	assert_int_equal(feed_init(&feed, WORKERS, RING_SIZE), 0);
	assert_true(add(&feed, 0, 0) && add(&feed, 0, 1) && add(&feed, 2, 2));
	feed_begin_batch(&feed, 1);
	assert_int_equal(check(feed_next(&feed)), 0);
	assert_null(feed_next(&feed));
	assert_false(feed_is_empty(&feed));
	feed_discard(&feed);
	feed_end_batch(&feed);
	assert_true(feed_is_empty(&feed));
	feed_destroy(&feed);
}

#define MOVING_RECORDS 20000

/* A flow that changes workers at every record. */
static void *write_in_turns(void *feed)
{
	for (uint32_t number = 0; number < MOVING_RECORDS; number++) {
		uint64_t before = clock_now();

		while (clock_now() == before || !add(feed, number * 2 % WORKERS, number))
			sched_yield();
	}
	return NULL;
}

static void records_keep_their_order_across_rings(void **state)
{
	struct feed feed;
	pthread_t writer;

	(void)state;
	assert_int_equal(feed_init(&feed, WORKERS, 64 * RING_SIZE), 0);
	assert_int_equal(pthread_create(&writer, NULL, write_in_turns, &feed), 0);
	for (uint32_t taken = 0; taken < MOVING_RECORDS; sched_yield()) {
		feed_begin_batch(&feed, SIZE_MAX);
		for (const struct feed_record *record; (record = feed_next(&feed));)
			assert_int_equal(check(record), taken++);
		feed_end_batch(&feed);
	}
	pthread_join(writer, NULL);
	feed_destroy(&feed);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_full_ring_drops_and_counts),
		cmocka_unit_test(a_batch_is_bounded_and_the_rest_can_be_discarded),
		cmocka_unit_test(records_keep_their_order_across_rings),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
