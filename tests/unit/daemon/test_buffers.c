/* SPDX-License-Identifier: BSD-3-Clause */
/* The buffer pool, its shares, and the send queue that holds its buffers. */
#include "daemon/net/send_queue.h"
#include "daemon/worker/buffer_references.h"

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
	for (size_t i = 0; i < ARRAY_SIZE(fixture->users); i++) {
		fixture->users[i].host = 2 * (i + 1);
		buffer_user_join(&fixture->users[i], &fixture->workers[0]);
	}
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

enum {
	HUNG = 2,
	HEALTHY = 4
};

/* In a pass of its own. */
static void *get(struct buffer_user *user, uintptr_t device, uint32_t size,
		 enum buffer_purpose purpose)
{
	user->worker->loop.now++;
	return buffer_get(user, (struct buffer_claim){device, size, purpose}, NULL);
}

/* An answer that waits for its host. */
static void *get_answer(struct buffer_user *user, uint32_t size)
{
	void *buffer = get(user, HEALTHY, size, BUFFER_FOR_ANSWER);

	if (buffer)
		buffer_pass_to_host(user, buffer);
	return buffer;
}

static size_t in_use(const struct fixture *fixture)
{
	return buffer_pool_bytes_in_use(&fixture->workers[0].pool);
}

static void a_hung_device_takes_one_share_from_all_its_hosts(void **state)
{
	struct fixture *fixture = *state;

	for (size_t i = 0; i < ARRAY_SIZE(fixture->users); i++)
		while (get(&fixture->users[i], HUNG, 128 * KIB, BUFFER_FOR_ANSWER))
			continue;
	assert_int_equal(in_use(fixture), 8 * MIB);
	assert_null(get(&fixture->users[1], HUNG, 4 * KIB, BUFFER_FOR_FETCH));
	while (get_answer(&fixture->users[0], 128 * KIB))
		continue;
	assert_int_equal(fixture->users[0].held, 4 * MIB);
}

static void a_stalled_host_takes_one_share_on_all_its_connections(void **state)
{
	struct fixture *fixture = *state;

	for (size_t i = 1; i < ARRAY_SIZE(fixture->users); i++) {
		fixture->users[i].host = fixture->users[1].host;
		while (get(&fixture->users[i], HEALTHY, 128 * KIB, BUFFER_FOR_FETCH))
			continue;
	}
	assert_int_equal(fixture->users[1].held, 4 * MIB);
	assert_int_equal(fixture->users[2].held, 128 * KIB);
	assert_int_equal(in_use(fixture), 8 * MIB);
	assert_non_null(get(&fixture->users[1], HEALTHY, 8 * KIB, BUFFER_FOR_INPUT));
	while (get_answer(&fixture->users[0], 128 * KIB))
		continue;
	assert_int_equal(fixture->users[0].held, 4 * MIB);
}

static void reads_that_end_at_once_leave_room_for_a_sibling(void **state)
{
	struct fixture *fixture = *state;
	struct buffer_user *user = &fixture->users[0], *sibling = &fixture->users[1];
	void *buffers[64];
	size_t count = 0;

	while ((buffers[count] = get(user, HEALTHY, 128 * KIB, BUFFER_FOR_ANSWER)))
		assert_true(++count < ARRAY_SIZE(buffers));
	while (count)
		buffer_pass_to_host(user, buffers[--count]);
	assert_int_equal(user->held, 6 * MIB);
	sibling->host = user->host;
	assert_non_null(get_answer(sibling, 128 * KIB));
}

static void many_stalled_hosts_leave_room_for_a_newcomer(void **state)
{
	struct fixture *fixture = *state;

	for (size_t i = 0; i < ARRAY_SIZE(fixture->users); i++) {
		assert_non_null(get_answer(&fixture->users[i], 128 * KIB));
		while (get_answer(&fixture->users[i], 128 * KIB))
			continue;
	}
	assert_int_equal(fixture->users[63].held, 128 * KIB);
}

static void large_buffers_leave_room_for_small_ones(void **state)
{
	struct fixture *fixture = *state;
	struct buffer_user *user = &fixture->users[0];
	const uint32_t sizes[] = {MIB, 128 * KIB, 16 * KIB};
	const size_t left[] = {8 * MIB, 2 * MIB, 512 * KIB};

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		do
			user->host += 2, user->held = 0;
		while (get_answer(user, sizes[i]));
		assert_int_equal(WORKER_POOL_SIZE - in_use(fixture), left[i]);
	}
	assert_null(get(user, HEALTHY, 8 * KIB, BUFFER_FOR_INPUT));
	assert_non_null(get(user, HEALTHY, 8 * KIB, BUFFER_FOR_URGENT_INPUT));
	assert_non_null(get(user, HEALTHY, 256 * KIB, BUFFER_FOR_PARTNER));
}

static void urgent_input_has_a_bounded_overdraft(void **state)
{
	struct fixture *fixture = *state;
	struct buffer_user *user = &fixture->users[0];
	void *buffer;

	while ((buffer = get(user, HUNG, 8 * KIB, BUFFER_FOR_INPUT)))
		buffer_pass_to_device(user, buffer);
	assert_int_equal(in_use(fixture), 8 * MIB);
	while ((buffer = get(user, HUNG, 8 * KIB, BUFFER_FOR_URGENT_INPUT)))
		buffer_pass_to_device(user, buffer);
	assert_int_equal(in_use(fixture), 12 * MIB);
}

struct counting_waiter {
	struct buffer_waiter base;
	unsigned grants;
};

/* It always wants one more. */
static void take_all(struct buffer_waiter *waiter)
{
	while (buffer_get(waiter->user, waiter->claim, waiter))
		container_of(waiter, struct counting_waiter, base)->grants++;
}

static void write_all(struct buffer_waiter *waiter)
{
	for (void *buffer; (buffer = buffer_get(waiter->user, waiter->claim, waiter));) {
		buffer_pass_to_device(waiter->user, buffer);
		container_of(waiter, struct counting_waiter, base)->grants++;
	}
}

static void start_reading(struct counting_waiter *waiter, struct buffer_user *user)
{
	*waiter = (struct counting_waiter){0};
	buffer_waiter_init(&waiter->base, user, take_all);
	waiter->base.claim = (struct buffer_claim){HUNG, 128 * KIB, BUFFER_FOR_ANSWER};
	take_all(&waiter->base);
}

static void end_pass(struct worker *worker)
{
	assert_true(list_is_linked(&worker->buffers.serve.in_loop));
	loop_task_cancel(&worker->buffers.serve);
	worker->buffers.serve.run(&worker->buffers.serve);
}

static void take_one(struct buffer_waiter *waiter)
{
	if (buffer_get(waiter->user, waiter->claim, waiter))
		container_of(waiter, struct counting_waiter, base)->grants++;
}

static void busy_hosts_with_small_commands_do_not_starve_a_large_one(void **state)
{
	struct fixture *fixture = *state;
	struct counting_waiter large = {0};
	void *held[48][8] = {0};

	buffer_waiter_init(&large.base, &fixture->users[63], take_one);
	large.base.claim = (struct buffer_claim){HEALTHY, MIB, BUFFER_FOR_ANSWER};
	for (unsigned round = 0; round < 64 && !large.grants; round++) {
		if (round == 32) {
			take_one(&large.base);
			assert_int_equal(large.grants, 0);
		}
		for (size_t i = 0; i < ARRAY_SIZE(held); i++) {
			struct buffer_user *user = &fixture->users[i];
			void **oldest = &held[i][round % ARRAY_SIZE(held[i])];

			if (*oldest)
				buffer_put(user, *oldest);
			*oldest = NULL;
			for (size_t j = 0; j < ARRAY_SIZE(held[i]); j++)
				held[i][j] = held[i][j]
						     ?: get(user, HEALTHY + user->host, 128 * KIB,
							    BUFFER_FOR_FETCH);
			if (round >= 32 && list_is_linked(&user->worker->buffers.serve.in_loop))
				end_pass(user->worker);
		}
	}
	buffer_waiter_cancel(&large.base);
	assert_int_equal(large.grants, 1);
}

static void waiters_take_turns_and_a_light_host_passes_a_backlog(void **state)
{
	struct fixture *fixture = *state;
	struct buffer_user *heavy = &fixture->users[0];
	struct counting_waiter backlog[8], light;
	void *buffers[64];

	for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
		buffers[i] = get(&fixture->users[2 + i % 2], HUNG, 128 * KIB, BUFFER_FOR_ANSWER);
	assert_non_null(get_answer(heavy, 256 * KIB));
	heavy->worker->loop.now++;
	for (size_t i = 0; i < ARRAY_SIZE(backlog); i++)
		start_reading(&backlog[i], heavy);
	start_reading(&light, &fixture->users[1]);
	for (size_t i = 0; i < 2 * (ARRAY_SIZE(backlog) + 1) + 1; i++) {
		buffer_put(&fixture->users[2 + i % 2], buffers[i]);
		end_pass(heavy->worker);
		assert_int_not_equal(light.grants, 0);
	}
	for (size_t i = 0; i < ARRAY_SIZE(backlog); i++)
		assert_int_equal(backlog[i].grants, 2);
}

static void input_has_its_turn_once_a_full_device_has_room_for_many(void **state)
{
	struct fixture *fixture = *state;
	struct buffer_user *user = &fixture->users[0];
	struct counting_waiter waiters[2] = {0};
	void *buffers[1024];

	for (size_t i = 0; i < ARRAY_SIZE(buffers); i++) {
		buffers[i] = get(user, HUNG, 8 * KIB, BUFFER_FOR_INPUT);
		buffer_pass_to_device(user, buffers[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(waiters); i++) {
		buffer_waiter_init(&waiters[i].base, user, write_all);
		waiters[i].base.claim = (struct buffer_claim){HUNG, 8 * KIB, BUFFER_FOR_INPUT};
		write_all(&waiters[i].base);
	}
	for (size_t freed = 1; freed <= 64; freed++) {
		buffer_put(user, buffers[freed]);
		end_pass(user->worker);
		assert_int_equal(waiters[0].grants, freed < 32 ? 0 : 32);
		assert_int_equal(waiters[1].grants, freed < 64 ? 0 : 32);
	}
}

/* Its turn is also that of another lane, whose claim no free block can hold. */
static void take_one_and_fail_at_another(struct buffer_waiter *waiter)
{
	struct buffer_waiter large;

	if (buffer_get(waiter->user, waiter->claim, waiter))
		container_of(waiter, struct counting_waiter, base)->grants++;
	buffer_waiter_init(&large, waiter->user, NULL);
	assert_null(buffer_get_uncharged(&large, BUFFER_MAX_SIZE));
	buffer_waiter_cancel(&large);
}

static void fragmentation_holds_up_only_those_that_meet_it(void **state)
{
	struct fixture *fixture = *state;
	struct buffer_user *user = &fixture->users[0];
	struct buffer_pool *pool = &user->worker->pool;
	const struct buffer_claim small = {HUNG, 4 * KIB, BUFFER_FOR_ANSWER};
	struct counting_waiter waiters[2] = {0};

	while (buffer_pool_get(pool, 512 * KIB))
		continue;
	for (size_t offset = 0; offset < pool->size; offset += 512 * KIB)
		if (offset % BUFFER_MAX_SIZE)
			buffer_pool_put(pool, pool->base + offset);
	while (buffer_get(user, small, NULL))
		continue; /* until the pass is full */
	for (size_t i = 0; i < ARRAY_SIZE(waiters); i++) {
		buffer_waiter_init(&waiters[i].base, user, take_one_and_fail_at_another);
		assert_null(buffer_get(user, small, &waiters[i].base));
	}
	end_pass(user->worker);
	assert_int_equal(waiters[0].grants + waiters[1].grants, 2);
}

static void each_host_has_its_own_reads_in_each_device(void **state)
{
	struct buffer_accounts *reads = &((struct fixture *)*state)->workers[0].buffers.reads;
	struct buffer_account *first = buffer_account_find_pair(reads, 2, 4 + (2 << 20));

	first->total = 1;
	assert_ptr_not_equal(buffer_account_find_pair(reads, 4, 4), first);
	assert_ptr_not_equal(buffer_account_find_pair(reads, 4 + (2 << 20), 2), first);
	for (uintptr_t device = 2; device < 2048; device += 2)
		assert_ptr_not_equal(buffer_account_find_pair(reads, 2, device), first);
	assert_ptr_equal(buffer_account_find_pair(reads, 2, 4 + (2 << 20)), first);
}

static void a_claim_that_fits_has_its_turn_though_no_buffer_comes_back(void **state)
{
	struct fixture *fixture = *state;
	struct buffer_user *heavy = &fixture->users[0];
	const struct buffer_claim too_large = {HUNG, 256 * KIB, BUFFER_FOR_ANSWER};
	struct buffer_waiter refused;
	struct counting_waiter light;

	for (size_t i = 0; i < 63; i++)
		assert_non_null(
			get(&fixture->users[2 + i % 2], HUNG, 128 * KIB, BUFFER_FOR_ANSWER));
	assert_non_null(get_answer(heavy, 256 * KIB));
	heavy->worker->loop.now++;
	buffer_waiter_init(&refused, heavy, NULL);
	assert_null(buffer_get(heavy, too_large, &refused));
	start_reading(&light, &fixture->users[1]);
	end_pass(heavy->worker);
	assert_int_equal(light.grants, 1);
}

static void a_host_starts_less_in_a_pass_when_it_has_a_neighbour(void **state)
{
	struct fixture *fixture = *state;
	struct counting_waiter bulk;

	start_reading(&bulk, &fixture->users[0]);
	assert_int_equal(bulk.grants, 16);
	assert_non_null(buffer_get(&fixture->users[1],
				   (struct buffer_claim){HUNG, 128 * KIB, BUFFER_FOR_ANSWER},
				   NULL));
	for (unsigned pass = 1; pass <= 3; pass++) {
		end_pass(&fixture->workers[0]);
		assert_int_equal(bulk.grants, 16 + 2 * pass);
	}
}

static void a_buffer_returns_to_its_own_pool_after_a_move(void **state)
{
	struct fixture *fixture = *state;
	struct buffer_user *user = &fixture->users[0];
	void *buffer = get(user, HEALTHY, 5000, BUFFER_FOR_FETCH);
	struct worker_buffers *old = &fixture->workers[0].buffers;

	buffer_user_leave(user);
	buffer_user_join(user, &fixture->workers[1]);
	buffer_pass_to_device(user, buffer);
	assert_int_equal(user->held, 0);
	assert_int_equal(mailbox_deliver(&fixture->workers[0].loop.mailbox), 1);
	assert_int_equal(buffer_account_find(&old->hosts, user->host)->held, 0);
	assert_int_equal(buffer_account_find(&old->devices, HEALTHY)->held, 8 * KIB);
	buffer_put(user, buffer);
	assert_int_equal(in_use(fixture), 8 * KIB);
	assert_int_equal(mailbox_deliver(&fixture->workers[0].loop.mailbox), 1);
	assert_int_equal(in_use(fixture), 0);
	assert_int_equal(fixture->workers[1].pool.free_bytes, WORKER_POOL_SIZE);
	assert_int_equal(buffer_account_find(&old->hosts, user->host)->held, 0);
	assert_int_equal(buffer_account_find(&old->devices, HEALTHY)->total, 0);
}

static void a_referenced_buffer_stays_as_it_is_after_its_user_has_freed_it(void **state)
{
	struct fixture *fixture = *state;
	struct buffer_user *user = &fixture->users[0];
	struct worker *owner = &fixture->workers[0];
	uint8_t *buffer = get_answer(user, 8 * KIB), sent[8 * KIB];

	memset(sent, 0x5a, sizeof(sent));
	memcpy(buffer, sent, sizeof(sent));
	buffer_ref(owner, buffer);
	buffer_user_leave(user);
	buffer_user_join(user, &fixture->workers[1]);
	buffer_put(user, buffer);
	assert_int_equal(mailbox_deliver(&owner->loop.mailbox), 1);
	assert_int_equal(user->held, 0);
	assert_int_equal(in_use(fixture), 8 * KIB);
	assert_memory_equal(buffer, sent, sizeof(sent));
	buffer_unref(owner, buffer);
	assert_int_equal(in_use(fixture), 0);
	assert_int_equal(owner->buffers.referenced, 0);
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
			uint8_t *buffer = get_answer(user, size);

			write_stream(buffer, start + queue.length, size);
			send_queue_add_buffer(&queue, buffer, size, false);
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
			assert_int_equal(user->held, 0);
		}
		check_range(&queue, start, next_random(&seed) % (queue.length + 1), size);
	}
	send_queue_release(&queue, queue.length);
	assert_int_equal(user->held, 0);
	send_queue_destroy(&queue);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(buffers_never_overlap_and_merge_again),
		TEST(a_hung_device_takes_one_share_from_all_its_hosts),
		TEST(a_stalled_host_takes_one_share_on_all_its_connections),
		TEST(reads_that_end_at_once_leave_room_for_a_sibling),
		TEST(many_stalled_hosts_leave_room_for_a_newcomer),
		TEST(large_buffers_leave_room_for_small_ones),
		TEST(urgent_input_has_a_bounded_overdraft),
		TEST(busy_hosts_with_small_commands_do_not_starve_a_large_one),
		TEST(waiters_take_turns_and_a_light_host_passes_a_backlog),
		TEST(input_has_its_turn_once_a_full_device_has_room_for_many),
		TEST(fragmentation_holds_up_only_those_that_meet_it),
		TEST(each_host_has_its_own_reads_in_each_device),
		TEST(a_claim_that_fits_has_its_turn_though_no_buffer_comes_back),
		TEST(a_host_starts_less_in_a_pass_when_it_has_a_neighbour),
		TEST(a_buffer_returns_to_its_own_pool_after_a_move),
		TEST(a_referenced_buffer_stays_as_it_is_after_its_user_has_freed_it),
		TEST(the_send_queue_keeps_its_bytes_in_order),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
