/* SPDX-License-Identifier: BSD-3-Clause */
/* Changes under I/O: what a removal waits for, what it leaves alone, and Abort. */
#include "nvme/bdev/memory/memory.h"
#include "tests/unit/support/fake_commands.h"

#include <errno.h>
#include <stdio.h>

#define SLOW_NSID 2
#define INACTIVE_NAMESPACE GENERIC_ERROR(NVME_SC_INVALID_FIELD)
#define NOT_ABORTED 1

static struct target_removal removal, second_removal;
static unsigned removals_done;

static void count_removal(struct target_removal *done)
{
	(void)done;
	removals_done++;
}

static int setup(void **state)
{
	removal = second_removal = (struct target_removal){.done = count_removal};
	removals_done = 0;
	return fake_setup(state);
}

/* A controller whose queue 1 has a write waiting in a slow disk, and whose queue 2 is idle. */
struct busy_host {
	struct slow_bdev *slow;
	struct fake_queue *admin, *io, *idle;
	struct fake_request *write;
};

static struct busy_host start_slow_write(void)
{
	struct busy_host host = {.slow = fake_add_slow_disk(SLOW_NSID)};

	host.admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	host.io = fake_io_queue(host.admin, 1);
	host.idle = fake_io_queue(host.admin, 2);
	host.write = fake_write_block(host.io, SLOW_NSID, 0, 1);
	return host;
}

static void finish_slow_io(struct slow_bdev *slow)
{
	slow_bdev_finish(slow, 0);
	fake_settle();
}

static int remove_namespace(uint32_t nsid)
{
	int result = target_subsystem_remove_namespace(fake.subsystem, nsid, &removal, &fake.error);

	fake_settle();
	return result;
}

static int add_namespace(struct bdev *bdev, uint32_t nsid)
{
	struct target_namespace_options options = {.bdev = bdev, .nsid = nsid};

	return target_subsystem_add_namespace(fake.subsystem, &options, &fake.error);
}

static void removal_waits_for_each_workers_io_and_pauses_nothing(void **state)
{
	(void)state;
	struct busy_host host = start_slow_write();
	struct fake_request *event = fake_request_event(host.admin);
	struct fake_request *other_write = fake_write_block(host.idle, SLOW_NSID, 1, 2);

	assert_int_equal(remove_namespace(SLOW_NSID), 0);
	assert_int_equal(event->status, 0);
	assert_int_equal(fake_write_block(host.io, SLOW_NSID, 0, 3)->status, INACTIVE_NAMESPACE);
	assert_int_equal(fake_write_block(host.io, 1, 0, 4)->status, 0);
	assert_int_equal(fake_status(host.admin, SQE(.opcode = nvme_admin_keep_alive), 0), 0);
	finish_slow_io(host.slow);
	assert_int_equal(removals_done, 0);
	assert_non_null(host.slow->bdev.claim);
	finish_slow_io(host.slow);
	assert_int_equal(removals_done, 1);
	assert_int_equal(host.write->status | other_write->status, 0);
	assert_int_equal(add_namespace(&host.slow->bdev, 0), SLOW_NSID);
}

static void what_is_being_removed_stays_taken(void **state)
{
	(void)state;
	struct busy_host host = start_slow_write();
	struct target_namespace_options twin = {.bdev = fake_open_disk(),
						.uuid = host.slow->bdev.uuid};

	assert_int_equal(remove_namespace(SLOW_NSID), 0);
	assert_int_equal(remove_namespace(SLOW_NSID), -EBUSY);
	assert_int_equal(add_namespace(&host.slow->bdev, 9), -EBUSY);
	assert_int_equal(fake_add_disk(fake.subsystem, SLOW_NSID), -EBUSY);
	assert_int_equal(target_subsystem_add_namespace(fake.subsystem, &twin, &fake.error),
			 -EEXIST);
	assert_int_equal(fake_add_disk(fake.subsystem, 0), SLOW_NSID + 1);
	finish_slow_io(host.slow);
	assert_int_equal(target_subsystem_add_namespace(fake.subsystem, &twin, &fake.error),
			 SLOW_NSID + 2);
	assert_int_equal(remove_namespace(0), -ENOENT);
	assert_int_equal(remove_namespace(9), -ENOENT);
	assert_int_equal(remove_namespace(NVME_NSID_ALL), -ENOENT);
}

static void a_write_that_awaits_its_data_neither_delays_nor_hits_a_successor(void **state)
{
	(void)state;
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *io = fake_io_queue(admin, 1);
	struct fake_request *write =
		fake_prepare(io, block_sqe(nvme_cmd_write, 1, 0, 1), NULL, FAKE_BLOCK_SIZE);
	struct fake_request *zeroes =
		fake_prepare(io, block_sqe(nvme_cmd_write_zeroes, 1, 0, 1), NULL, 0);

	assert_int_equal(remove_namespace(1), 0);
	assert_int_equal(removals_done, 1);
	assert_int_equal(fake_add_disk(fake.subsystem, 1), 1);
	fake_scan(admin);
	fake_scan(admin);
	assert_int_equal(fake_write_block(io, 1, 0, 7)->status, 0);
	target_request_execute(&write->request);
	target_request_execute(&zeroes->request);
	assert_int_equal(write->status, INACTIVE_NAMESPACE);
	assert_int_equal(zeroes->status, INACTIVE_NAMESPACE);
	assert_int_equal(fake_read_block(io, 1, 0), 7);
}

static void removal_waits_for_every_step_of_a_command(void **state)
{
	(void)state;
	const struct nvme_dsm_range ranges[] = {{.slba = 0, .nlb = 1}, {.slba = 8, .nlb = 1}};
	struct slow_bdev *slow = fake_add_slow_disk(SLOW_NSID);
	struct fake_queue *io = fake_io_queue(fake_controller(FAKE_SUBSYSTEM, FAKE_HOST), 1);
	struct fake_request *deallocate = fake_submit(
		io,
		SQE(.opcode = nvme_cmd_dsm, .nsid = SLOW_NSID, .cdw10 = 1, .cdw11 = NVME_DSMGMT_AD),
		ranges, sizeof(ranges));

	assert_int_equal(remove_namespace(SLOW_NSID), 0);
	finish_slow_io(slow);
	assert_int_equal(removals_done, 0);
	finish_slow_io(slow);
	assert_int_equal(removals_done, 1);
	assert_int_equal(deallocate->status, 0);
}

static void removal_waits_for_the_flush_of_a_shutdown(void **state)
{
	(void)state;
	struct slow_bdev *slow = fake_add_slow_disk(SLOW_NSID);
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);

	assert_int_equal(fake_status(admin, property_set_sqe(NVME_REG_CC, FAKE_CC_SHUTDOWN), 0), 0);
	assert_int_equal(remove_namespace(SLOW_NSID), 0);
	assert_int_equal(removals_done, 0);
	finish_slow_io(slow);
	assert_int_equal(removals_done, 1);
	assert_int_equal(NVME_CSTS_SHST(fake_csts(admin)), NVME_CSTS_SHST_CMPLT);
}

static void a_shrink_is_announced_and_stops_a_prepared_write(void **state)
{
	(void)state;
	struct bdev *bdev = target_subsystem_next_namespace(fake.subsystem, 0)->bdev;
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *io = fake_io_queue(admin, 1);
	struct fake_request *event = fake_request_event(admin);
	struct fake_request *write =
		fake_prepare(io, block_sqe(nvme_cmd_write, 1, 8, 1), NULL, FAKE_BLOCK_SIZE);

	target_resize_bdev(fake.target, bdev, FAKE_BLOCKS);
	assert_int_equal(event->status, STILL_RUNNING);
	target_resize_bdev(fake.target, bdev, 8);
	assert_int_equal(event->status, 0);
	target_request_execute(&write->request);
	assert_int_equal(write->status, GENERIC_ERROR(NVME_SC_LBA_RANGE));
	assert_int_equal(fake_write_block(io, 1, 7, 1)->status, 0);
}

static void remove_host(struct target_removal *each)
{
	assert_int_equal(target_subsystem_allow_host(fake.subsystem, FAKE_HOST, &fake.error), 0);
	assert_int_equal(target_subsystem_remove_host(fake.subsystem, FAKE_HOST, each, &fake.error),
			 0);
	fake_settle();
}

static void removing_a_host_waits_for_its_io_alone(void **state)
{
	(void)state;
	struct busy_host host = start_slow_write();
	struct fake_queue *other =
		fake_io_queue(fake_controller(FAKE_SUBSYSTEM, FAKE_OTHER_HOST), 1);

	fake_write_block(other, SLOW_NSID, 1, 2);
	remove_host(&removal);
	assert_true(host.admin->disconnected && host.io->disconnected && host.idle->disconnected);
	assert_false(other->disconnected);
	second_removal.timeout = SECOND;
	remove_host(&second_removal);
	fake_pass_time(10 * SECOND);
	assert_true(second_removal.timed_out);
	assert_int_equal(removals_done, 1);
	finish_slow_io(host.slow);
	assert_int_equal(removals_done, 2);
	assert_false(removal.timed_out);
	finish_slow_io(host.slow);
}

static void removing_a_listener_ends_only_the_queues_that_came_by_it(void **state)
{
	(void)state;
	const struct target_address second = fake_address("192.0.2.2", 4420);
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *stays = fake_io_queue(admin, 1);

	assert_int_equal(target_subsystem_add_listener(fake.subsystem, &second, &fake.error), 0);
	fake.address = second;

	struct fake_queue *goes = fake_io_queue(admin, 2);
	struct fake_queue *discovery = fake_controller(NVME_DISC_SUBSYS_NAME, FAKE_HOST);

	assert_int_equal(
		target_subsystem_remove_listener(fake.subsystem, &second, &removal, &fake.error),
		0);
	fake_settle();
	assert_int_equal(removals_done, 1);
	assert_true(goes->disconnected);
	assert_false(admin->disconnected || stays->disconnected || discovery->disconnected);
	assert_int_equal(
		target_subsystem_remove_listener(fake.subsystem, &second, &removal, &fake.error),
		-ENOENT);
}

static void a_subsystem_keeps_its_namespaces_until_its_queues_have_stopped(void **state)
{
	(void)state;
	const struct target_subsystem_options again = {.nqn = FAKE_SUBSYSTEM};
	struct busy_host host = start_slow_write();

	target_delete_subsystem(fake.subsystem, &removal);
	assert_int_equal(fake_read_block(host.idle, 1, 0), 0);
	fake_settle();
	assert_true(host.admin->released && host.idle->released && host.io->disconnected);
	assert_null(target_add_subsystem(fake.target, &again, &fake.error));
	assert_int_equal(fake.error.code, -EBUSY);
	assert_int_equal(target_check_bdev_is_settled(fake.target, &host.slow->bdev, &fake.error),
			 -EBUSY);
	finish_slow_io(host.slow);
	assert_int_equal(removals_done, 1);
	fake.subsystem = fake_add_subsystem(again);
	assert_int_equal(add_namespace(&host.slow->bdev, 0), SLOW_NSID);
}

static void deleting_a_subsystem_does_not_wait_for_a_connection_to_close(void **state)
{
	(void)state;
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);

	fake_io_queue(admin, 1);
	list_remove(&admin->in_fake); /* so that nothing ends it */
	target_delete_subsystem(fake.subsystem, &removal);
	fake_settle();
	assert_int_equal(removals_done, 1);
	assert_null(target_find_subsystem(fake.target, FAKE_SUBSYSTEM));
	assert_int_equal(
		fake_status(admin, identify_sqe(NVME_IDENTIFY_CNS_NS, 1), NVME_IDENTIFY_DATA_SIZE),
		GENERIC_ERROR(NVME_SC_CMD_SEQ_ERROR));
	list_append(&fake.queues, &admin->in_fake);
}

/* Loses the busy queue, so that a write on the other one is held. */
static struct fake_request *hold_a_write(struct busy_host *host)
{
	host->idle = fake_io_queue(host->admin, 3); /* on the last worker that Abort asks */
	fake_lose_queue(host->io);
	fake_settle();
	return fake_write_block(host->idle, 1, 0, 9);
}

static struct fake_request *send_abort(struct busy_host *host, uint16_t qid, uint32_t cid)
{
	return fake_submit(host->admin,
			   SQE(.opcode = nvme_admin_abort_cmd, .cdw10 = cid << 16 | qid), NULL, 0);
}

static void abort_ends_a_held_write_and_no_other(void **state)
{
	(void)state;
	struct busy_host host = start_slow_write();
	struct fake_request *held = hold_a_write(&host);
	struct fake_request *also_held = fake_write_block(host.idle, 1, 1, 9);
	struct fake_request *miss = send_abort(&host, 2, also_held->request.sqe.cid);
	struct fake_request *hit = send_abort(&host, 3, held->request.sqe.cid);

	fake_settle();
	assert_int_equal(miss->status | hit->status, 0);
	assert_int_equal(miss->request.cqe.result, NOT_ABORTED);
	assert_int_equal(hit->request.cqe.result, 0);
	assert_int_equal(held->status, NVME_SC_ABORT_REQ);
	finish_slow_io(host.slow);
	assert_int_equal(also_held->status, 0);
	assert_int_equal(fake_read_block(host.idle, 1, 0), 0);
}

static void abort_gives_up_on_a_stuck_worker_after_its_timeout(void **state)
{
	(void)state;
	struct busy_host host = start_slow_write();

	fake_pass_time(SECOND);

	struct fake_request *held = hold_a_write(&host), *waiting = NULL;

	for (unsigned i = 0; i < 4; i++)
		waiting = send_abort(&host, 3, held->request.sqe.cid);
	assert_int_equal(send_abort(&host, 3, 0)->status,
			 NVME_STATUS(NVME_SCT_CMD_SPECIFIC, NVME_SC_ABORT_LIMIT));
	target_tick(fake.target, fake.now += SECOND);
	assert_int_equal(waiting->status, STILL_RUNNING);
	target_tick(fake.target, fake.now += TARGET_TICK_MS * MILLISECOND);
	assert_int_equal(waiting->status, 0);
	assert_int_equal(waiting->request.cqe.result, NOT_ABORTED);
	fake_settle();
	finish_slow_io(host.slow);
	assert_int_equal(held->status, 0);
}

static void referrals_have_a_limit(void **state)
{
	const struct target_referral_options options = {0};
	(void)state;
	struct target_address address = fake_address("192.0.2.9", 0);

	while (address.port++ < TARGET_MAX_REFERRALS)
		assert_int_equal(target_add_referral(fake.target, &address, &options, &fake.error),
				 0);
	assert_int_equal(target_add_referral(fake.target, &address, &options, &fake.error),
			 -ENOSPC);
}

static void devices_have_a_limit(void **state)
{
	(void)state;
	char name[16];
	struct bdev_options options = {
		.name = name, .block_count = 1, .block_size = FAKE_BLOCK_SIZE};
	struct bdev *bdev = NULL;

	for (unsigned count = fake.disk_count; count <= BDEV_MAX_DEVICES; count++) {
		snprintf(name, sizeof(name), "null%u", count);
		memcpy(options.uuid, &count, sizeof(count));
		bdev = bdev_open_null(fake.bdevs, &options, &fake.error);
		assert_int_equal(bdev_set_add(fake.bdevs, bdev, &fake.error),
				 count < BDEV_MAX_DEVICES ? 0 : -ENOSPC);
	}

	struct bdev *first = bdev_set_find(fake.bdevs, "null1");

	bdev_set_remove(fake.bdevs, first);
	assert_null(bdev_set_find_by_uuid(fake.bdevs, first->uuid));
	bdev_close(first);
	assert_int_equal(bdev_set_add(fake.bdevs, bdev, &fake.error), 0);
}

#define LIVE_TEST(test) cmocka_unit_test_setup_teardown(test, setup, fake_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		LIVE_TEST(removal_waits_for_each_workers_io_and_pauses_nothing),
		LIVE_TEST(what_is_being_removed_stays_taken),
		LIVE_TEST(a_write_that_awaits_its_data_neither_delays_nor_hits_a_successor),
		LIVE_TEST(removal_waits_for_every_step_of_a_command),
		LIVE_TEST(removal_waits_for_the_flush_of_a_shutdown),
		LIVE_TEST(a_shrink_is_announced_and_stops_a_prepared_write),
		LIVE_TEST(removing_a_host_waits_for_its_io_alone),
		LIVE_TEST(removing_a_listener_ends_only_the_queues_that_came_by_it),
		LIVE_TEST(a_subsystem_keeps_its_namespaces_until_its_queues_have_stopped),
		LIVE_TEST(deleting_a_subsystem_does_not_wait_for_a_connection_to_close),
		LIVE_TEST(abort_ends_a_held_write_and_no_other),
		LIVE_TEST(abort_gives_up_on_a_stuck_worker_after_its_timeout),
		LIVE_TEST(referrals_have_a_limit),
		LIVE_TEST(devices_have_a_limit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
