/* SPDX-License-Identifier: BSD-3-Clause */
/* A host's controllers beside each other: one that it has given up, and real second paths. */
#include "tests/unit/support/fake_transport.h"

#define SLOW_NSID 2
#define TICK (TARGET_TICK_MS * MILLISECOND)
#define GRACE_AND_A_TICK (600 * MILLISECOND)

struct path {
	struct fake_queue *admin, *io;
};

static struct path connect_path(const char *host_nqn)
{
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, host_nqn);

	return (struct path){admin, fake_io_queue(admin, 1)};
}

static struct fake_request *write_block(struct path path, uint32_t nsid, uint8_t byte)
{
	struct fake_request *write = fake_write_block(path.io, nsid, 0, byte);

	fake_settle();
	return write;
}

static void keep_alive(struct path path)
{
	fake_result(path.admin, SQE(.opcode = nvme_admin_keep_alive));
}

static struct path connect_idle_path(void)
{
	struct path path = connect_path(FAKE_HOST);

	fake_pass_time(SECOND);
	return path;
}

/* Returns the newcomer. */
static struct path connect_and_write(uint8_t byte)
{
	struct path path = connect_path(FAKE_HOST);

	assert_int_equal(write_block(path, 1, byte)->status, 0);
	return path;
}

static void a_newcomer_writes_after_what_is_in_a_backend(void **state)
{
	(void)state;
	struct slow_bdev *slow = fake_add_slow_disk(SLOW_NSID);
	struct path old = connect_path(FAKE_HOST);

	write_block(old, SLOW_NSID, 1);
	fake_pass_time(SECOND);

	struct path new = connect_path(FAKE_HOST);
	struct fake_request *write = write_block(new, SLOW_NSID, 2);

	fake_pass_time(5 * SECOND);
	assert_int_equal(slow->waiting_count, 1);
	assert_int_equal(fake_read_block(new.io, 1, 0), 0);
	assert_int_equal(write_block(connect_path(FAKE_OTHER_HOST), 1, 3)->status, 0);
	slow_bdev_finish(slow, 0);
	fake_settle();
	assert_ptr_equal(slow_bdev_oldest(slow), &write->request.io);
	slow_bdev_finish(slow, 0);

	/* The backend's answer was no sign of the host. */
	fake_pass_time(SECOND);
	assert_int_equal(write_block(old, 1, 4)->status, STILL_RUNNING);
}

static void a_late_write_ends_with_its_connection(void **state)
{
	(void)state;
	struct path old = connect_idle_path(), new = connect_and_write(2);
	struct fake_request *late = write_block(old, 1, 1);

	fake_pass_time(400 * MILLISECOND);
	fake_lose_queue(old.io);
	fake_settle();
	fake_pass_time(SECOND);
	assert_int_equal(late->status, NVME_SC_ABORT_QUEUE);
	assert_int_equal(fake_read_block(new.io, 1, 0), 2);
}

static void one_closed_queue_does_not_vouch_for_another(void **state)
{
	(void)state;
	struct path old = connect_idle_path(), second = {old.admin, fake_io_queue(old.admin, 2)};

	fake_pass_time(SECOND);
	connect_and_write(2);
	write_block(old, 1, 1);
	fake_pass_time(TICK);
	fake_lose_queue(old.io);
	fake_settle();
	fake_pass_time(SECOND);
	assert_int_equal(write_block(second, 1, 1)->status, STILL_RUNNING);
}

static void a_write_whose_data_comes_late_is_held(void **state)
{
	(void)state;
	struct path old = connect_path(FAKE_HOST);
	struct fake_request *late =
		fake_prepare(old.io, block_sqe(nvme_cmd_write, 1, 0, 1), NULL, FAKE_BLOCK_SIZE);

	fake_pass_time(SECOND);
	connect_and_write(2);
	target_request_execute(&late->request);
	assert_int_equal(late->status, STILL_RUNNING);
	fake_pass_time(GRACE_AND_A_TICK);
	assert_int_equal(late->status, 0);
}

static void input_that_lay_unread_proves_nothing(void **state)
{
	(void)state;
	struct path old = connect_idle_path();

	target_queue_pause_input(&old.io->queue, true);

	struct path new = connect_and_write(2);

	target_queue_pause_input(&old.io->queue, false);

	struct fake_request *late = write_block(old, 1, 1);

	fake_pass_time(9 * SECOND);
	assert_int_equal(late->status, STILL_RUNNING);
	fake_pass_time(SECOND);
	assert_int_equal(late->status, NVME_SC_TRAN_TPORT_ERROR);
	assert_int_equal(fake_read_block(new.io, 1, 0), 2);

	struct fake_request *retry = write_block(old, 1, 1);

	fake_pass_time(GRACE_AND_A_TICK);
	assert_int_equal(retry->status, 0);
}

static void an_idle_second_path_waits_once(void **state)
{
	(void)state;
	struct path first = connect_idle_path(), second = connect_and_write(2);
	struct fake_request *write = write_block(first, 1, 1);

	assert_int_equal(fake_read_block(first.io, 1, 0), 2);
	fake_pass_time(GRACE_AND_A_TICK);
	assert_int_equal(write->status, 0);
	assert_int_equal(fake_write_block(first.io, 1, 0, 3)->status, 0);
	assert_int_equal(fake_write_block(second.io, 1, 0, 4)->status, 0);
}

static void a_busy_second_path_never_waits(void **state)
{
	(void)state;
	struct path first = connect_path(FAKE_HOST);

	fake_pass_time(TICK);

	struct fake_request *write = write_block(connect_path(FAKE_HOST), 1, 2);

	for (unsigned i = 0; i < FAKE_QUEUE_DEPTH; i++)
		assert_int_equal(write_block(first, 1, 1)->status, 0);
	fake_pass_time(TICK);
	assert_int_equal(write->status, STILL_RUNNING); /* all those may have been under way */
	assert_int_equal(write_block(first, 1, 1)->status, 0);
	fake_pass_time(TICK);
	assert_int_equal(write->status, 0);
	assert_int_equal(write_block(first, 1, 1)->status, 0);
}

static void a_live_path_with_a_stuck_write_holds_nobody_up(void **state)
{
	(void)state;
	struct slow_bdev *slow = fake_add_slow_disk(SLOW_NSID);
	struct path first = connect_idle_path();

	write_block(first, SLOW_NSID, 1);

	struct fake_request *write = write_block(connect_path(FAKE_HOST), 1, 2);

	keep_alive(first);
	fake_pass_time(GRACE_AND_A_TICK);
	assert_int_equal(write->status, 0);

	/* The first drain is still out, and is older than this write. */
	write_block(first, SLOW_NSID, 1);
	fake_pass_time(SECOND);
	write = write_block(connect_path(FAKE_HOST), 1, 3);
	slow_bdev_finish(slow, 0);
	fake_pass_time(SECOND);
	assert_int_equal(write->status, STILL_RUNNING);
	slow_bdev_finish(slow, 0);
	fake_settle();
	assert_int_equal(write->status, 0);
}

static void a_newcomer_that_does_not_write_holds_nobody_up(void **state)
{
	(void)state;
	struct path first = connect_idle_path();

	fake_read_block(connect_path(FAKE_HOST).io, 1, 0);
	fake_pass_time(SECOND);
	assert_int_equal(fake_write_block(first.io, 1, 0, 1)->status, 0);
}

static void a_host_that_has_shut_down_delays_nobody(void **state)
{
	(void)state;
	fake_set_cc(connect_and_write(1).admin, FAKE_CC_SHUTDOWN);
	fake_settle();
	assert_int_equal(fake_write_block(connect_path(FAKE_HOST).io, 1, 0, 2)->status, 0);
}

static void newcomers_in_a_row_starve_nobody(void **state)
{
	(void)state;
	struct path first = connect_idle_path();

	connect_and_write(2);

	struct fake_request *write = write_block(first, 1, 1), *earliest = NULL;

	for (unsigned i = 0; i < 20; i++) {
		struct fake_request *newest = write_block(connect_path(FAKE_HOST), 1, 2);

		earliest = earliest ?: newest;
		fake_pass_time(TICK);
		assert_true(write->status == 0 || i * TICK < GRACE_AND_A_TICK);
	}
	assert_int_equal(earliest->status, 0);
}

static void processes_that_start_together_all_write_at_once(void **state)
{
	(void)state;
	struct fake_request *writes[16];

	for (size_t i = 0; i < ARRAY_SIZE(writes); i++)
		writes[i] = fake_write_block(connect_path(FAKE_HOST).io, 1, 0, 1);
	fake_settle();
	for (size_t i = 0; i < ARRAY_SIZE(writes); i++)
		assert_int_equal(writes[i]->status, 0);
}

static void failing_over_to_a_known_path_waits_for_the_silent_one(void **state)
{
	(void)state;
	struct slow_bdev *slow = fake_add_slow_disk(SLOW_NSID);
	struct path lost = connect_idle_path(), other = connect_and_write(1);

	fake_result(lost.admin, set_feature_sqe(NVME_FEAT_FID_KATO, 5000));
	fake_pass_time(SECOND);
	fake_read_block(lost.io, 1, 0);
	write_block(lost, SLOW_NSID, 1);
	fake_pass_time(3 * SECOND);
	assert_int_equal(fake_write_block(other.io, 1, 0, 1)->status, 0);
	fake_pass_time(2 * SECOND);

	struct fake_request *retry = write_block(other, 1, 2);

	assert_int_equal(retry->status, STILL_RUNNING);
	slow_bdev_finish(slow, 0);
	fake_settle();
	assert_int_equal(retry->status, 0);
	assert_int_equal(write_block(lost, 1, 1)->status, STILL_RUNNING);
	assert_false(lost.admin->disconnected);
}

static void a_suspect_may_end_while_its_drain_runs(void **state)
{
	(void)state;
	struct slow_bdev *slow = fake_add_slow_disk(SLOW_NSID);
	struct path old = connect_idle_path();

	write_block(old, SLOW_NSID, 1);

	struct fake_request *write = write_block(connect_path(FAKE_HOST), 1, 2);

	fake_lose_queue(old.admin);
	fake_settle();
	fake_pass_time(SECOND);
	assert_int_equal(write->status, STILL_RUNNING);
	slow_bdev_finish(slow, 0);
	fake_settle();
	assert_int_equal(write->status, 0);
	assert_true(old.admin->released);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TARGET_TEST(a_newcomer_writes_after_what_is_in_a_backend),
		TARGET_TEST(a_late_write_ends_with_its_connection),
		TARGET_TEST(one_closed_queue_does_not_vouch_for_another),
		TARGET_TEST(a_write_whose_data_comes_late_is_held),
		TARGET_TEST(input_that_lay_unread_proves_nothing),
		TARGET_TEST(an_idle_second_path_waits_once),
		TARGET_TEST(a_busy_second_path_never_waits),
		TARGET_TEST(a_live_path_with_a_stuck_write_holds_nobody_up),
		TARGET_TEST(a_newcomer_that_does_not_write_holds_nobody_up),
		TARGET_TEST(a_host_that_has_shut_down_delays_nobody),
		TARGET_TEST(newcomers_in_a_row_starve_nobody),
		TARGET_TEST(processes_that_start_together_all_write_at_once),
		TARGET_TEST(failing_over_to_a_known_path_waits_for_the_silent_one),
		TARGET_TEST(a_suspect_may_end_while_its_drain_runs),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
