/* SPDX-License-Identifier: BSD-3-Clause */
/* What waits for what: write holds, reset and the Keep Alive timeout. */
#include "tests/unit/support/fake_commands.h"

#define SLOW_NSID 2
#define READY 1
#define FATAL (1 << NVME_CSTS_CFS_SHIFT)

/* A controller whose queue 1 has a write waiting in a slow disk. */
struct busy_host {
	struct slow_bdev *slow;
	struct fake_queue *admin, *io;
	struct fake_request *write;
};

static struct busy_host start_slow_write(void)
{
	struct busy_host host = {.slow = fake_add_slow_disk(SLOW_NSID)};

	host.admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	host.io = fake_io_queue(host.admin, 1);
	host.write = fake_write_block(host.io, SLOW_NSID, 0, 1);
	assert_int_equal(host.slow->waiting_count, 1);
	return host;
}

static void finish_slow_io(struct slow_bdev *slow)
{
	slow_bdev_finish(slow, 0);
	fake_settle();
}

static void a_reconnected_host_writes_after_its_dead_controller(void **state)
{
	(void)state;
	struct busy_host old = start_slow_write();

	fake_lose_queue(old.admin);
	fake_settle();
	assert_true(old.io->disconnected && old.admin->released && !old.io->drained);

	struct fake_queue *io = fake_io_queue(fake_controller(FAKE_SUBSYSTEM, FAKE_HOST), 2);
	struct fake_request *write = fake_write_block(io, SLOW_NSID, 0, 2);
	struct fake_request *zeroes =
		fake_submit(io, block_sqe(nvme_cmd_write_zeroes, 1, 0, 1), NULL, 0);

	fake_settle();
	assert_int_equal(old.slow->waiting_count, 1);
	assert_int_equal(zeroes->status, STILL_RUNNING);
	finish_slow_io(old.slow);
	assert_true(old.io->released);
	assert_int_equal(zeroes->status, 0);
	assert_ptr_equal(slow_bdev_oldest(old.slow), &write->request.io);
	finish_slow_io(old.slow);
	assert_int_equal(write->status, 0);
}

static void a_lost_queue_holds_writes_at_once_and_ends_alone(void **state)
{
	(void)state;
	struct busy_host host = start_slow_write();
	struct fake_queue *sibling = fake_io_queue(host.admin, 2);
	struct fake_queue *stranger =
		fake_io_queue(fake_controller(FAKE_SUBSYSTEM, FAKE_OTHER_HOST), 1);

	fake_lose_queue(host.io);

	struct fake_request *held = fake_write_block(sibling, 1, 0, 2);

	assert_int_equal(held->status, STILL_RUNNING);
	assert_int_equal(fake_read_block(sibling, 1, 0), 0);
	assert_int_equal(fake_write_block(stranger, 1, 1, 3)->status, 0);
	fake_settle();
	assert_false(host.admin->disconnected || sibling->disconnected);

	struct fake_queue *replacement = fake_io_queue(host.admin, 1);

	finish_slow_io(host.slow);
	assert_int_equal(held->status, 0);
	assert_int_equal(fake_read_block(replacement, 1, 0), 2);
}

static void writes_wait_for_every_dead_queue_but_not_for_reads(void **state)
{
	(void)state;
	struct busy_host host = start_slow_write();
	struct fake_queue *second = fake_io_queue(host.admin, 2),
			  *live = fake_io_queue(host.admin, 3);

	fake_write_block(second, SLOW_NSID, 1, 1);
	fake_submit(second, block_sqe(nvme_cmd_read, SLOW_NSID, 0, 1), NULL, FAKE_BLOCK_SIZE);
	fake_lose_queue(host.io);
	fake_lose_queue(second);

	struct fake_request *held = fake_write_block(live, 1, 0, 2);

	finish_slow_io(host.slow);
	assert_int_equal(held->status, STILL_RUNNING);
	finish_slow_io(host.slow);
	assert_int_equal(held->status, 0);
	assert_false(second->drained);
	finish_slow_io(host.slow);
	assert_true(second->released);
}

static void a_held_write_moves_with_its_queue(void **state)
{
	(void)state;
	struct busy_host host = start_slow_write();
	struct fake_queue *sibling = fake_io_queue(host.admin, 2);

	fake_lose_queue(host.io);

	struct fake_request *held = fake_write_block(sibling, 1, 0, 2);

	assert_int_equal(sibling->queue.movable, 1);
	assert_null(target_queue_describe_wait(&sibling->queue));
	fake_move(sibling);
	fake_sleep(MILLISECOND);
	assert_int_equal(held->status, STILL_RUNNING);
	finish_slow_io(host.slow);
	assert_int_equal(held->status, 0);
}

static void a_hold_that_ends_during_a_move_is_noticed(void **state)
{
	(void)state;
	struct busy_host host = start_slow_write();
	struct fake_queue *sibling = fake_io_queue(host.admin, 2);

	fake_lose_queue(host.io);

	struct fake_request *held = fake_write_block(sibling, 1, 0, 2);

	target_queue_leave_thread(&sibling->queue);
	finish_slow_io(host.slow);
	assert_int_equal(held->status, STILL_RUNNING);
	target_queue_set_thread(&sibling->queue, fake.workers[1]);
	fake_sleep(MILLISECOND);
	assert_int_equal(held->status, 0);
}

static void a_wait_that_cannot_move_names_its_cause(void **state)
{
	(void)state;
	struct busy_host host = start_slow_write();
	struct fake_queue *sibling = fake_io_queue(host.admin, 2);
	struct fake_pair pair = fake_submit_pair(sibling, SLOW_NSID, 0, 1, 2);

	fake_settle();
	assert_int_equal(sibling->queue.movable, 0);
	assert_non_null(strstr(target_queue_describe_wait(&sibling->queue), "fused"));
	assert_null(target_queue_describe_wait(&host.io->queue));
	fake_drain(host.slow);
	assert_pair(pair, 0, 0);
}

static void held_writes_end_with_their_queue(void **state)
{
	(void)state;
	struct busy_host host = start_slow_write();
	struct fake_queue *second = fake_io_queue(host.admin, 2);

	fake_lose_queue(host.io);

	struct fake_request *held = fake_write_block(second, 1, 0, 2);

	fake_lose_queue(second);
	assert_int_equal(held->status, NVME_SC_ABORT_QUEUE);
	assert_true(second->drained);
	finish_slow_io(host.slow);
	assert_int_equal(fake_read_block(fake_io_queue(host.admin, 2), 1, 0), 0);
}

static void data_that_arrives_after_a_reset_is_not_written(void **state)
{
	(void)state;
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *io = fake_io_queue(admin, 1);
	struct nvme_sqe write = block_sqe(nvme_cmd_write, 1, 0, 1);
	struct fake_request *late = fake_prepare(io, write, NULL, FAKE_BLOCK_SIZE);

	fake_set_cc(admin, 0);
	target_request_execute(&late->request);
	fake_settle();
	assert_int_equal(late->status, NVME_SC_ABORT_QUEUE);
	fake_set_cc(admin, FAKE_CC_ENABLE);
	assert_int_equal(fake_read_block(fake_io_queue(admin, 1), 1, 0), 0);
}

static void reset_waits_for_io_and_restores_defaults(void **state)
{
	(void)state;
	struct busy_host host = start_slow_write();
	struct fake_request *event = fake_request_event(host.admin);

	fake_result(host.admin, set_feature_sqe(NVME_FEAT_FID_VOLATILE_WC, 0));
	fake_set_cc(host.admin, 0);
	fake_settle();
	assert_true(host.io->disconnected);
	assert_int_equal(event->status, NVME_SC_ABORT_QUEUE);
	assert_int_equal(fake_csts(host.admin), READY);
	finish_slow_io(host.slow);
	assert_int_equal(fake_csts(host.admin), 0);
	fake_set_cc(host.admin, FAKE_CC_ENABLE);
	assert_int_equal(fake_result(host.admin, get_feature_sqe(NVME_FEAT_FID_VOLATILE_WC, 0)), 1);
	assert_int_equal(fake_write_block(fake_io_queue(host.admin, 1), 1, 0, 1)->status, 0);
}

static void reset_does_not_wait_for_a_lingering_connection(void **state)
{
	(void)state;
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *lingering = fake_io_queue(admin, 1);

	fake_set_cc(admin, 0);
	assert_int_equal(fake_csts(admin), READY);
	fake_lose_queue(lingering);
	assert_int_equal(fake_csts(admin), 0);
	fake_set_cc(admin, FAKE_CC_ENABLE);
	assert_int_equal(fake_write_block(fake_io_queue(admin, 1), 1, 0, 1)->status, 0);
}

static void any_traffic_keeps_a_controller_alive(void **state)
{
	(void)state;
	struct fake_connect connect = fake_admin_connect(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *admin = fake_open_queue();

	connect.sqe.cdw12 = 950;
	assert_int_equal(fake_send_connect(admin, &connect)->status, 0);
	fake_set_cc(admin, FAKE_CC_ENABLE);
	assert_int_equal(fake_result(admin, get_feature_sqe(NVME_FEAT_FID_KATO, 0)), 1000);

	struct fake_queue *io = fake_io_queue(admin, 1);

	fake_pass_time(SECOND);
	fake_result(admin, SQE(.opcode = nvme_admin_keep_alive));
	fake_pass_time(SECOND);
	fake_read_block(io, 1, 0);
	fake_pass_time(SECOND);
	assert_false(admin->disconnected);
	fake_pass_time(TARGET_TICK_MS * MILLISECOND);
	assert_true(admin->released && io->released);
}

static void only_a_whole_silent_interval_is_a_timeout(void **state)
{
	(void)state;
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *io = fake_io_queue(admin, 1);

	fake_result(admin, set_feature_sqe(NVME_FEAT_FID_KATO, 5000));
	fake_pass_time(SECOND);
	fake_read_block(io, 1, 0);
	fake_pass_time(9 * SECOND);
	assert_false(admin->disconnected);
	fake_pass_time(TARGET_TICK_MS * MILLISECOND);
	assert_true(admin->disconnected);
}

static void without_keep_alive_only_a_disabled_controller_times_out(void **state)
{
	(void)state;
	struct fake_queue *enabled = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *disabled = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);

	fake_set_cc(disabled, 0);
	fake_pass_time(120 * SECOND);
	assert_false(disabled->disconnected);
	fake_pass_time(SECOND);
	assert_true(disabled->disconnected);
	assert_false(enabled->disconnected);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TARGET_TEST(a_reconnected_host_writes_after_its_dead_controller),
		TARGET_TEST(a_lost_queue_holds_writes_at_once_and_ends_alone),
		TARGET_TEST(writes_wait_for_every_dead_queue_but_not_for_reads),
		TARGET_TEST(a_held_write_moves_with_its_queue),
		TARGET_TEST(a_hold_that_ends_during_a_move_is_noticed),
		TARGET_TEST(a_wait_that_cannot_move_names_its_cause),
		TARGET_TEST(held_writes_end_with_their_queue),
		TARGET_TEST(data_that_arrives_after_a_reset_is_not_written),
		TARGET_TEST(reset_waits_for_io_and_restores_defaults),
		TARGET_TEST(reset_does_not_wait_for_a_lingering_connection),
		TARGET_TEST(any_traffic_keeps_a_controller_alive),
		TARGET_TEST(only_a_whole_silent_interval_is_a_timeout),
		TARGET_TEST(without_keep_alive_only_a_disabled_controller_times_out),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
