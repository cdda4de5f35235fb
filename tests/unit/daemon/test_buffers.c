/* SPDX-License-Identifier: BSD-3-Clause */
/* The buffer pool, its quotas, and the send queue that holds its buffers. */
#include "daemon/net/send_queue.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

struct fixture {
	struct worker workers[2];
	struct buffer_user users[64];
	uint8_t *memory;
};

static int set_up(void **state)
{
	struct fixture *fixture = aligned_alloc(CACHE_LINE, sizeof(*fixture));
	struct error error;

	memset(fixture, 0, sizeof(*fixture));
	fixture->memory = aligned_alloc(BUFFER_PAGE_SIZE, 2 * WORKER_POOL_SIZE);
	for (unsigned i = 0; i < 2; i++)
		assert_int_equal(worker_init(fixture->workers, i, 0,
					     fixture->memory + i * WORKER_POOL_SIZE, &error),
				 0);
	for (size_t i = 0; i < ARRAY_SIZE(fixture->users); i++)
		buffer_user_join(&fixture->users[i], &fixture->workers[0]);
	*state = fixture;
	return 0;
}

static int tear_down(void **state)
{
	struct fixture *fixture = *state;

	for (unsigned i = 0; i < 2; i++)
		worker_destroy(&fixture->workers[i]);
	free(fixture->memory);
	free(fixture);
	return 0;
}

static uint32_t next_random(uint64_t *seed)
{
	*seed = *seed * 6364136223846793005 + 1442695040888963407;
	return *seed >> 33;
}

static void buffers_never_overlap_and_merge_again(void **state)
{
	struct buffer_pool *pool = &((struct fixture *)*state)->workers[0].pool;
	static bool is_taken[WORKER_POOL_SIZE / BUFFER_PAGE_SIZE];
	struct {
		uint8_t *buffer;
		size_t size;
	} held[256] = {0};
	uint64_t seed = 1;
	unsigned refusals = 0;

	for (unsigned step = 0; step < 50000; step++) {
		unsigned slot = next_random(&seed) % ARRAY_SIZE(held);
		bool takes = !held[slot].buffer;

		if (takes) {
			held[slot].size = 1 + next_random(&seed) %
						      (BUFFER_MAX_SIZE >> next_random(&seed) % 10);
			held[slot].buffer = buffer_pool_get(pool, held[slot].size);
		}
		if (!held[slot].buffer) {
			refusals++;
			continue;
		}
		assert_true(buffer_pool_owns(pool, held[slot].buffer + held[slot].size - 1));
		for (size_t done = 0; done < held[slot].size; done += BUFFER_PAGE_SIZE) {
			bool *page = &is_taken[(held[slot].buffer + done - pool->base) /
					       BUFFER_PAGE_SIZE];

			assert_int_not_equal(*page, takes);
			*page = takes;
		}
		if (!takes) {
			buffer_pool_put(pool, held[slot].buffer);
			held[slot].buffer = NULL;
		}
	}
	assert_int_not_equal(refusals, 0);
	for (size_t slot = 0; slot < ARRAY_SIZE(held); slot++)
		if (held[slot].buffer)
			buffer_pool_put(pool, held[slot].buffer);
	for (size_t i = 0; i < WORKER_POOL_SIZE / BUFFER_MAX_SIZE; i++)
		assert_non_null(buffer_pool_get(pool, BUFFER_MAX_SIZE));
	assert_null(buffer_pool_get(pool, 1));
}

static void greedy_users_leave_room_for_a_newcomer(void **state)
{
	struct fixture *fixture = *state;

	for (size_t i = 0; i < ARRAY_SIZE(fixture->users); i++) {
		assert_non_null(buffer_get_within_quota(&fixture->users[i], 128 * KIB));
		while (buffer_get_within_quota(&fixture->users[i], 128 * KIB))
			;
	}
	assert_int_equal(fixture->users[0].charged, 4 * MIB);
	assert_int_equal(fixture->users[63].charged, 128 * KIB);
}

static void in_capsule_data_has_a_reserve(void **state)
{
	struct fixture *fixture = *state;

	for (size_t i = 0; i < ARRAY_SIZE(fixture->users); i++)
		buffer_get_within_quota(&fixture->users[i], MIB);
	assert_int_equal(fixture->users[24].charged, 0);
	/* Large buffers leave room for small ones, and those for data that cannot wait. */
	for (size_t i = 24; i < 56; i++)
		assert_non_null(buffer_get_within_quota(&fixture->users[i], 128 * KIB));
	assert_null(buffer_get_within_quota(&fixture->users[63], 4 * KIB));
	assert_non_null(buffer_get_uncharged(&fixture->users[63], 8 * KIB));
}

static void a_buffer_returns_to_its_own_pool_after_a_move(void **state)
{
	struct fixture *fixture = *state;
	struct buffer_user *user = &fixture->users[0];
	void *buffer = buffer_get_within_quota(user, 5000);

	buffer_user_leave(user);
	buffer_user_join(user, &fixture->workers[1]);
	buffer_put_charged(user, buffer, 5000);
	assert_int_equal(user->charged, 0);
	assert_int_equal(fixture->workers[0].pool.free_bytes, WORKER_POOL_SIZE - 8 * KIB);
	assert_int_equal(mailbox_deliver(&fixture->workers[0].loop.mailbox), 1);
	assert_int_equal(fixture->workers[0].pool.free_bytes, WORKER_POOL_SIZE);
	assert_int_equal(fixture->workers[1].pool.free_bytes, WORKER_POOL_SIZE);
}

/* The model of a send queue: byte N of the stream has a value that follows from N. */
static void write_stream(uint8_t *bytes, uint64_t position, size_t length)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = (position + i) % 251;
}

static void check_range(struct send_queue *queue, uint64_t start, size_t offset, size_t length)
{
	struct iovec vectors[8];
	size_t wanted = MIN(length, queue->length - offset), covered = 0;
	unsigned count = send_queue_gather(queue, offset, &length, vectors, ARRAY_SIZE(vectors));

	assert_true(length == wanted || count == ARRAY_SIZE(vectors));
	for (unsigned i = 0; i < count; i++)
		for (size_t byte = 0; byte < vectors[i].iov_len; byte++, covered++)
			if (((uint8_t *)vectors[i].iov_base)[byte] !=
			    (start + offset + covered) % 251)
				fail_msg("wrong byte at offset %zu", offset + covered);
	assert_int_equal(covered, length);
}

static void the_send_queue_keeps_its_bytes_in_order(void **state)
{
	struct buffer_user *user = &((struct fixture *)*state)->users[0];
	uint64_t seed = 2, start = 1ULL << 32;
	struct send_queue queue;
	uint8_t earlier[300];

	assert_int_equal(send_queue_init(&queue, 24, 1024, user), 0);
	for (unsigned step = 0; step < 100000; step++) {
		uint32_t action = next_random(&seed) % 100, size = 1 + next_random(&seed) % 256;

		if (action < 45 && send_queue_has_room(&queue, 1, size)) {
			uint64_t end = start + queue.length;

			write_stream(send_queue_add_headers(&queue, size), end, size);
		} else if (action < 60 && send_queue_has_room(&queue, 1, 0)) {
			uint8_t loan[256], *buffer = buffer_get_within_quota(user, size);
			uint8_t *bytes = action % 2 ? loan : buffer;

			write_stream(bytes, start + queue.length, size);
			send_queue_add_buffer(&queue, buffer, bytes, size);
			send_queue_copy_borrowed(&queue);
			explicit_bzero(loan, sizeof(loan));
		} else if (action < 97) {
			size = MIN(2 * size, queue.length);
			send_queue_release(&queue, size);
			start += size;
		} else if (action < 99) {
			start -= size;
			write_stream(earlier, start, size);
			assert_int_equal(send_queue_prepend(&queue, earlier, size), 0);
		} else {
			send_queue_move_to_heap(&queue);
			assert_int_equal(user->charged, 0);
		}
		check_range(&queue, start, next_random(&seed) % (queue.length + 1), size);
	}
	send_queue_release(&queue, queue.length);
	assert_int_equal(user->charged, 0);
	send_queue_destroy(&queue);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(buffers_never_overlap_and_merge_again),
		TEST(greedy_users_leave_room_for_a_newcomer),
		TEST(in_capsule_data_has_a_reserve),
		TEST(a_buffer_returns_to_its_own_pool_after_a_move),
		TEST(the_send_queue_keeps_its_bytes_in_order),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
