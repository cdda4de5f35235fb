/* SPDX-License-Identifier: BSD-3-Clause */
/* Rate limits, on a clock that the test moves. */
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/thread.h"
#include "nvme/target/nvm/rate_limit.h"
#include "tests/unit/support/fake_commands.h"

#define MAX_DEPTH 64
#define LIMITS(...) set_limits((const uint64_t[BDEV_LIMIT_COUNT]){__VA_ARGS__})

static struct fake_queue *admin, *one, *two;
static struct bdev *limited; /* namespace 1 */

static int setup(void **state)
{
	fake_setup(state);
	fake_use_clock();
	admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	one = fake_io_queue(admin, 1);
	two = fake_io_queue(admin, 2);
	limited = queue_find_namespace(&one->queue, 1)->bdev;
	return 0;
}

static void set_limits(const uint64_t limits[BDEV_LIMIT_COUNT])
{
	target_set_rate_limits(fake.target, limited, limits);
}

static struct fake_request *prepare(struct fake_queue *queue, uint8_t opcode, uint32_t size)
{
	return fake_prepare(queue, block_sqe(opcode, 1, 0, size / FAKE_BLOCK_SIZE), NULL, size);
}

static struct fake_request *start(struct fake_queue *queue, uint8_t opcode)
{
	return fake_start(prepare(queue, opcode, FAKE_BLOCK_SIZE));
}

/* Leaves the next command a whole second to wait. */
static void use_up_one_a_second(void)
{
	LIMITS([BDEV_LIMIT_IOS] = 1);
	assert_int_equal(start(two, nvme_cmd_read)->status, 0);
}

struct load {
	struct fake_queue *queue;
	uint8_t opcode;
	uint32_t size;
	unsigned depth, done;
	struct fake_request *commands[MAX_DEPTH];
};

static void keep_busy(struct load *load, struct fake_request **slot)
{
	if (!*slot)
		*slot = fake_start(prepare(load->queue, load->opcode, load->size));
	while ((*slot)->status != STILL_RUNNING) {
		assert_int_equal((*slot)->status, 0);
		assert_true(++load->done < 1000000);
		assert_int_equal(target_request_prepare(&(*slot)->request), 0);
		(*slot)->status = STILL_RUNNING;
		fake_start(*slot);
	}
}

static void run_for_a_second(struct load *loads, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		loads[i].done = 0;
	for (uint64_t end = fake.now + SECOND; fake.now < end; fake_sleep(MILLISECOND)) {
		for (unsigned i = 0; i < count; i++)
			for (unsigned slot = 0; slot < loads[i].depth; slot++)
				keep_busy(&loads[i], &loads[i].commands[slot]);
	}
}

/* The burst is one per cent of a second. */
#define assert_near(value, wanted)                                                                 \
	assert_in_range(value, (wanted)*98 / 100 - 1, (wanted)*102 / 100 + 1)

static void workers_share_a_limit_that_changes_under_load(void **state)
{
	(void)state;
	static const uint64_t rates[] = {1000, 50000, 30, 7000};
	struct load loads[] = {{one, nvme_cmd_read, 512, .depth = 64},
			       {two, nvme_cmd_write, 512, .depth = 64}};

	for (unsigned i = 0; i < ARRAY_SIZE(rates); i++) {
		LIMITS([BDEV_LIMIT_IOS] = rates[i]);
		run_for_a_second(loads, 2);
		run_for_a_second(loads, 2);
		assert_near(loads[0].done + loads[1].done, rates[i]);
	}
}

static void each_bandwidth_limit_binds_its_own_commands(void **state)
{
	(void)state;
	struct load loads[] = {{one, nvme_cmd_read, 4 * KIB, .depth = 32},
			       {one, nvme_cmd_write, 4 * KIB, .depth = 32}};

	LIMITS([BDEV_LIMIT_READ_MIB] = 20, [BDEV_LIMIT_WRITE_MIB] = 2);
	run_for_a_second(loads, 2);
	assert_near(loads[0].done, 20 * 256);
	assert_near(loads[1].done, 2 * 256);
	LIMITS([BDEV_LIMIT_MIB] = 10, [BDEV_LIMIT_WRITE_MIB] = 1, [BDEV_LIMIT_IOS] = 100000);
	run_for_a_second(loads, 2);
	assert_near(loads[0].done + loads[1].done, 10 * 256);
	assert_in_range(loads[1].done, 200, 260);
}

static void queues_get_equal_shares_wherever_they_are(void **state)
{
	(void)state;
	struct load loads[] = {{one, nvme_cmd_read, 512, .depth = 64},
			       {fake_io_queue(admin, 3), nvme_cmd_read, 512, .depth = 16},
			       {fake_io_queue(admin, 5), nvme_cmd_read, 512, .depth = 64},
			       {two, nvme_cmd_read, 512, .depth = 16}};

	LIMITS([BDEV_LIMIT_IOS] = 2000);
	run_for_a_second(loads, 4);
	run_for_a_second(loads, 4);
	for (unsigned i = 0; i < 4; i++)
		assert_near(loads[i].done, 500);
}

static void idle_time_is_not_saved_up(void **state)
{
	(void)state;
	unsigned at_once = 0;

	LIMITS([BDEV_LIMIT_IOS] = 1000);
	assert_int_equal(fake_sleep(5 * SECOND), 0);
	for (unsigned i = 0; i < 100; i++) {
		LIMITS([BDEV_LIMIT_IOS] = 1000);
		at_once += start(one, nvme_cmd_read)->status == 0;
	}
	assert_int_equal(at_once, 11);
}

static void workers_sleep_and_others_go_on(void **state)
{
	(void)state;
	use_up_one_a_second();
	assert_int_equal(fake_add_disk(fake.subsystem, 0), 2);

	struct fake_request *write = fake_write_block(one, 1, 0, 7); /* not deferred */

	assert_int_equal(fake_write_block(one, 2, 0, 7)->status, 0);
	assert_int_equal(fake_status(one, SQE(.opcode = nvme_cmd_flush, .nsid = 1), 0), 0);
	assert_in_range(fake_sleep(980 * MILLISECOND), 1, 20);
	assert_int_equal(write->status, STILL_RUNNING);
	fake_sleep(20 * MILLISECOND);
	assert_int_equal(write->status, 0);
	assert_int_equal(fake_sleep(SECOND), 0);
}

static unsigned reviews;

static void count_review(struct target_queue *queue)
{
	reviews++;
	rate_limit_review(queue);
}

static void a_wake_up_looks_only_at_the_queues_that_are_due(void **state)
{
	(void)state;
	struct target_thread *thread = one->queue.thread;
	struct fake_request *reads[3];

	thread_review_due(thread, count_review); /* which turns the wheel to the present */
	LIMITS([BDEV_LIMIT_IOS] = 100);
	while (start(two, nvme_cmd_read)->status == 0)
		continue;
	for (unsigned i = 0; i < ARRAY_SIZE(reads); i++) {
		struct fake_queue *queue = fake_io_queue(admin, 3 + 2 * i);

		assert_ptr_equal(queue->queue.thread, thread);
		reads[i] = start(queue, nvme_cmd_read);
		assert_int_equal(reads[i]->status, STILL_RUNNING);
	}
	for (unsigned i = 0; i < 50; i++) {
		fake.now += MILLISECOND;
		thread_review_due(thread, count_review);
	}
	assert_int_equal(reviews, ARRAY_SIZE(reads));
	for (unsigned i = 0; i < ARRAY_SIZE(reads); i++)
		assert_int_equal(reads[i]->status, 0);
}

static void removing_the_limit_frees_commands_and_clears_the_flag(void **state)
{
	(void)state;
	use_up_one_a_second();

	struct fake_request *reads[] = {start(one, nvme_cmd_read), start(one, nvme_cmd_read)};

	LIMITS(0);
	assert_int_equal(namespace_state(queue_find_namespace(&one->queue, 1))->flags, 0);
	fake_sleep(50 * MILLISECOND);
	assert_true(reads[0]->status == 0 && reads[1]->status == 0);
}

static void waiting_commands_move_abort_and_end_with_their_queue(void **state)
{
	(void)state;
	use_up_one_a_second();

	struct fake_request *forgotten = start(two, nvme_cmd_read);
	struct fake_request *lost = fake_write_block(two, 1, 0, 7);

	fake_lose_queue(two);
	assert_true(two->drained);
	assert_int_equal(lost->status, NVME_SC_ABORT_QUEUE);

	struct fake_request *aborted = start(one, nvme_cmd_read),
			    *moved = start(one, nvme_cmd_read);

	assert_true(fake_abort(admin, aborted));
	assert_int_equal(aborted->status, NVME_SC_ABORT_REQ);
	fake_move(one);
	fake_sleep(900 * MILLISECOND);
	assert_int_equal(moved->status, STILL_RUNNING);
	fake_sleep(100 * MILLISECOND); /* the three have given their time back */
	assert_int_equal(moved->status, 0);
	assert_int_equal(forgotten->status, STILL_RUNNING);
}

static void note_removed(struct target_removal *removal)
{
	removal->done = NULL;
}

static void removal_does_not_wait_and_the_limit_stays_with_the_device(void **state)
{
	(void)state;
	struct target_removal removal = {.done = note_removed};
	const struct target_namespace_options again = {.bdev = limited};

	use_up_one_a_second();

	struct fake_request *write = start(one, nvme_cmd_write);

	assert_int_equal(
		target_subsystem_remove_namespace(fake.subsystem, 1, &removal, &fake.error), 0);
	fake_settle();
	assert_null(removal.done);
	assert_int_equal(target_subsystem_add_namespace(fake.subsystem, &again, &fake.error), 1);
	fake_sleep(50 * MILLISECOND);
	assert_int_equal(write->status, GENERIC_ERROR(NVME_SC_INVALID_FIELD));
	assert_int_equal(fake_read_block(one, 1, 0), 0);
	assert_int_equal(start(one, nvme_cmd_read)->status, STILL_RUNNING);
}

static void a_write_that_waited_meets_a_write_hold(void **state)
{
	(void)state;
	struct slow_bdev *slow = fake_add_slow_disk(2);

	use_up_one_a_second();

	struct fake_request *write = start(one, nvme_cmd_write);

	fake_write_block(two, 2, 0, 1);
	fake_lose_queue(two);
	fake_sleep(2 * SECOND);
	assert_int_equal(write->status, STILL_RUNNING);
	fake_drain(slow);
	assert_int_equal(write->status, 0);
}

/* Its host has given the old controller up, and says nothing more there. */
static void a_write_that_waited_is_no_sign_of_a_live_host(void **state)
{
	(void)state;
	struct nvme_sqe sqe = block_sqe(nvme_cmd_write, 1, 0, 1);

	use_up_one_a_second();
	sqe.sgl.kind = NVME_SGL_IN_CAPSULE;

	struct fake_request *stale = fake_start(fake_prepare(one, sqe, NULL, FAKE_BLOCK_SIZE));
	struct fake_queue *replacement =
		fake_io_queue(fake_controller(FAKE_SUBSYSTEM, FAKE_HOST), 1);

	assert_int_equal(fake_add_disk(fake.subsystem, 0), 2);

	struct fake_request *newer = fake_write_block(replacement, 2, 0, 7);

	for (unsigned i = 0; i < 30; i++) {
		fake_pass_time(TARGET_TICK_MS * MILLISECOND);
		fake_sleep(MILLISECOND);
	}
	assert_int_equal(newer->status, 0);
	assert_int_equal(stale->status, STILL_RUNNING);
}

static void a_pair_counts_as_one_command(void **state)
{
	(void)state;
	use_up_one_a_second();

	struct fake_pair deferred = fake_submit_pair(one, 1, 5, 0, 1);
	struct fake_pair aborted = fake_submit_pair(one, 1, 5, 1, 9);
	struct fake_pair executed = fake_prepare_pair(one, 1, 5, 1, 2);

	target_request_execute(&executed.second->request);
	target_request_execute(&executed.first->request);
	assert_true(fake_abort(admin, aborted.first));
	assert_pair(aborted, NVME_SC_ABORT_REQ, NVME_SC_FUSED_FAIL);
	assert_pair(deferred, STILL_RUNNING, STILL_RUNNING);
	fake_sleep(SECOND);
	assert_pair(deferred, 0, 0);
	assert_pair(executed, STILL_RUNNING, STILL_RUNNING);
	fake_sleep(SECOND);
	assert_pair(executed, 0, 0);
}

static void a_copy_pays_for_what_it_reads_and_writes(void **state)
{
	(void)state;
	const struct nvme_copy_range quarter_mib = {.nlb = 511};

	LIMITS([BDEV_LIMIT_MIB] = 1);
	fake_start(fake_prepare(one, copy_sqe(1, 1024, 1), &quarter_mib, sizeof(quarter_mib)));
	fake_settle();

	struct fake_request *read = start(one, nvme_cmd_read);

	fake_sleep(480 * MILLISECOND);
	assert_int_equal(read->status, STILL_RUNNING);
	fake_sleep(20 * MILLISECOND);
	assert_int_equal(read->status, 0);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, setup, fake_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(workers_share_a_limit_that_changes_under_load),
		TEST(each_bandwidth_limit_binds_its_own_commands),
		TEST(queues_get_equal_shares_wherever_they_are),
		TEST(idle_time_is_not_saved_up),
		TEST(workers_sleep_and_others_go_on),
		TEST(a_wake_up_looks_only_at_the_queues_that_are_due),
		TEST(removing_the_limit_frees_commands_and_clears_the_flag),
		TEST(waiting_commands_move_abort_and_end_with_their_queue),
		TEST(removal_does_not_wait_and_the_limit_stays_with_the_device),
		TEST(a_write_that_waited_meets_a_write_hold),
		TEST(a_write_that_waited_is_no_sign_of_a_live_host),
		TEST(a_pair_counts_as_one_command),
		TEST(a_copy_pays_for_what_it_reads_and_writes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
