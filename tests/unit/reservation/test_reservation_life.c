/* SPDX-License-Identifier: BSD-3-Clause */
/* Reservations amid slow writes, lost queues and removals, and as the admin queue sees them. */
#include "tests/unit/support/reservation_rig.h"

#define SLOW_NSID 2
#define RESERVATION_EVENT (NVME_LOG_LID_RESERVATION << 16 | NVME_AER_CSS)
#define HOST_ID_NOT_INITIALIZED GENERIC_ERROR(0x27)

/* The victim holds the slow disk and has a write in it. */
struct cluster {
	struct slow_bdev *slow;
	struct node victim, survivor, bystander;
	struct fake_request *write;
};

static struct cluster form_cluster(uint16_t victim_qid)
{
	struct cluster cluster = {.slow = fake_add_slow_disk(SLOW_NSID)};

	cluster.victim = node_connect(1, victim_qid, SLOW_NSID);
	cluster.survivor = node_connect(2, 1, SLOW_NSID);
	cluster.bystander = node_connect(3, 2, SLOW_NSID);
	assert_runs(cluster.victim, REGISTER, 0, 10);
	assert_runs(cluster.survivor, REGISTER, 0, 20);
	assert_runs(cluster.bystander, REGISTER, 0, 30);
	assert_runs(cluster.victim, ACQUIRE(WERO), 10, 0);
	cluster.write = fake_write_block(cluster.victim.io, SLOW_NSID, 0, 1);
	return cluster;
}

static void assert_waits(const struct fake_request *command)
{
	fake_settle();
	assert_int_equal(command->status, STILL_RUNNING);
}

static struct fake_request *start_fencing(const struct cluster *cluster)
{
	struct fake_request *fencing = node_start(cluster->survivor, ABORT(WERO), 20, 10);

	assert_waits(fencing);
	return fencing;
}

static void abort_waits_for_the_victims_writes_on_every_path_and_no_others(void **state)
{
	(void)state;
	struct cluster cluster = form_cluster(2);
	struct slow_bdev *other_disk = fake_add_slow_disk(3);
	struct node second_path = node_connect(1, 1, SLOW_NSID);

	fake_write_block(second_path.io, SLOW_NSID, 1, 1);
	fake_write_block(second_path.io, 3, 0, 1);
	fake_write_block(cluster.bystander.io, SLOW_NSID, 2, 3);

	struct fake_request *fencing = start_fencing(&cluster);
	struct fake_request *second_fencing = node_start(cluster.bystander, ABORT(WERO), 30, 10);

	assert_int_equal(fake_write_block(second_path.io, SLOW_NSID, 0, 1)->status, CONFLICT);

	struct fake_request *report =
		fake_submit(cluster.bystander.io, report_sqe(SLOW_NSID, 64), NULL, 64);

	slow_bdev_finish(cluster.slow, 0);
	assert_waits(fencing);
	assert_waits(second_fencing);
	assert_waits(report);
	slow_bdev_finish(cluster.slow, 0);
	assert_int_equal(await_status(report), 0);
	assert_string_equal(node_summary(cluster.victim), "3: 2=20* 3=30");
	assert_int_equal(fencing->status, 0);
	assert_int_equal(second_fencing->status, CONFLICT);
	slow_bdev_finish(cluster.slow, 0);
	slow_bdev_finish(other_disk, 0);
}

static void assert_waits_for_write(struct slow_bdev *slow, const struct fake_request *command)
{
	assert_waits(command);
	slow_bdev_finish(slow, 0);
	assert_int_equal(await_status(command), 0);
}

static void every_change_waits_for_the_writes_that_it_fences_and_no_others(void **state)
{
	(void)state;
	struct cluster cluster = form_cluster(1);

	assert_runs(cluster.bystander, REPLACE, 30, 31);
	assert_waits_for_write(cluster.slow, node_start(cluster.survivor, PREEMPT(WERO), 20, 10));
	fake_write_block(cluster.bystander.io, SLOW_NSID, 0, 3);
	assert_runs(cluster.survivor, RELEASE(WERO), 20, 0);
	assert_waits_for_write(cluster.slow, node_start(cluster.survivor, CLEAR, 20, 0));
	fake_write_block(cluster.victim.io, SLOW_NSID, 0, 1);
	assert_runs(cluster.survivor, REGISTER, 0, 20);
	assert_waits_for_write(cluster.slow, node_start(cluster.survivor, ACQUIRE(WE), 20, 0));
}

static void writes_that_waited_are_refused_when_they_run(void **state)
{
	(void)state;
	static const uint8_t data[FAKE_BLOCK_SIZE];
	struct cluster cluster = form_cluster(1);
	struct node reconnected = node_connect(1, 1, SLOW_NSID);
	struct fake_request *awaits_data = fake_prepare(
		reconnected.io, block_sqe(nvme_cmd_write, SLOW_NSID, 1, 1), data, sizeof(data));

	fake_lose_queue(cluster.victim.admin);
	fake_settle();

	struct fake_request *fenced = fake_write_block(reconnected.io, SLOW_NSID, 0, 2);
	struct fake_request *fencing = start_fencing(&cluster);

	assert_waits(fenced);
	slow_bdev_finish(cluster.slow, 0);
	assert_int_equal(await_status(fencing), 0);
	target_request_execute(&awaits_data->request);
	assert_int_equal(fenced->status, CONFLICT);
	assert_int_equal(awaits_data->status, CONFLICT);
	assert_int_equal(cluster.slow->waiting_count, 0);
}

static void a_lost_queue_ends_what_has_begun_and_drops_the_rest(void **state)
{
	(void)state;
	struct cluster cluster = form_cluster(1);
	struct fake_request *fencing = start_fencing(&cluster);
	struct fake_request *clear = node_start(cluster.survivor, CLEAR, 20, 0);

	fake_lose_queue(cluster.survivor.admin);
	assert_waits(fencing);
	assert_false(cluster.survivor.io->drained);
	slow_bdev_finish(cluster.slow, 0);
	assert_int_equal(await_status(clear), NVME_SC_ABORT_QUEUE);
	assert_true(cluster.survivor.io->released);
	assert_string_equal(node_summary(cluster.bystander), "3: 2=20* 3=30");
}

static unsigned removals_done;

static void count_removal(struct target_removal *removal)
{
	(void)removal;
	removals_done++;
}

static void a_namespace_may_go_in_the_middle_of_commands(void **state)
{
	(void)state;
	struct cluster cluster = form_cluster(2);
	struct target_removal removal = {.done = count_removal};
	struct fake_request *fencing = start_fencing(&cluster);
	struct fake_request *queued = node_start(cluster.bystander, UNREGISTER, 30, 0);

	assert_waits(queued);

	struct fake_request *on_its_way = node_start(cluster.survivor, CLEAR, 20, 0);

	assert_int_equal(
		target_subsystem_remove_namespace(fake.subsystem, SLOW_NSID, &removal, &fake.error),
		0);
	assert_int_equal(await_status(on_its_way), INVALID_FIELD);
	assert_int_equal(removals_done, 0);
	slow_bdev_finish(cluster.slow, 0);
	assert_int_equal(await_status(fencing), 0);
	assert_int_equal(queued->status, INVALID_FIELD);
	assert_int_equal(removals_done, 1);
	assert_int_equal(fake_add_disk(fake.subsystem, SLOW_NSID), SLOW_NSID);
	assert_string_equal(node_summary(node_connect(4, 1, SLOW_NSID)), "0:");
}

static uint16_t cntlid_of(struct node node)
{
	return target_queue_identify(&node.admin->queue).cntlid;
}

static void a_report_counts_registrants_connected_or_not(void **state)
{
	(void)state;
	struct node gone = node_connect(1, 1, 1), first = node_connect(2, 1, 1),
		    second = node_connect(2, 2, 1), stranger = node_connect(3, 1, 1);

	assert_runs(gone, REGISTER, 0, 10);
	assert_runs(gone, ACQUIRE(EA), 10, 0);
	assert_runs(first, REGISTER, 0, 20);
	fake_lose_queue(gone.admin);
	fake_set_cc(first.admin, 0);
	assert_string_equal(node_summary(stranger), "2: 1=10* 2=20");

	const struct nvme_registered_ctrl_ext *entries = (const void *)(node_report(stranger) + 1);

	assert_int_equal(entries[0].cntlid, 0xffff);
	assert_int_equal(entries[1].cntlid, cntlid_of(first));
	assert_all_bytes(&entries[2], KIB, 0);
	entries = (const void *)(node_report(second) + 1);
	assert_int_equal(entries[1].cntlid, cntlid_of(second));
	assert_int_equal(fake_write_block(node_connect(1, 2, 1).io, 1, 0, 1)->status, 0);

	struct fake_request *cut_short = fake_submit(stranger.io, report_sqe(1, 8), NULL, 8);

	assert_int_equal(await_status(cut_short), 0);
	assert_memory_equal(cut_short->request.data, "\2\0\0\0\2\2\0\0", 8);
}

static void malformed_commands_are_refused(void **state)
{
	(void)state;
	const nvme_status_t bad_length = GENERIC_ERROR(NVME_SC_SGL_INVALID_DATA);
	const struct {
		struct nvme_sqe sqe;
		uint32_t length;
		nvme_status_t status;
	} cases[] = {
		{SQE(.opcode = nvme_cmd_resv_report, .nsid = 1, .cdw10 = 15), 64,
		 GENERIC_ERROR(NVME_SC_HOSTID_FORMAT)},
		{report_sqe(1, 64), 128, bad_length},
		{report_sqe(1, 0), 0, INVALID_FIELD}, /* asks for 16 GiB */
		{report_sqe(NVME_NSID_ALL, 64), 64, GENERIC_ERROR(NVME_SC_INVALID_NS)},
		{report_sqe(2, 64), 64, INVALID_FIELD},
		{SQE(.opcode = nvme_cmd_resv_register, .nsid = 1), 8, bad_length},
		{SQE(.opcode = nvme_cmd_resv_acquire, .nsid = 1), 0, bad_length},
		{SQE(.opcode = nvme_cmd_resv_release, .nsid = 1), 4, bad_length},
		{SQE(.opcode = nvme_cmd_resv_release, .nsid = 1), 2 * FAKE_MAX_IO_SIZE, bad_length},
	};
	struct node node = node_connect(1, 1, 1);

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(fake_status(node.io, cases[i].sqe, cases[i].length),
				 cases[i].status);
}

static void a_host_without_an_identifier_is_a_stranger_until_it_sets_one(void **state)
{
	(void)state;
	static const uuid_t zero, holders = {1};
	const struct nvme_sqe set = set_feature_sqe(NVME_FEAT_FID_HOST_ID, 1);
	const nvme_status_t too_late = GENERIC_ERROR(NVME_SC_CMD_SEQ_ERROR);
	struct node holder = node_connect(1, 1, 1),
		    nameless = node_connect_as(FAKE_HOST "1", 0, 1, 1);

	assert_int_equal(node_run(nameless, REGISTER, 0, 5), HOST_ID_NOT_INITIALIZED);
	assert_runs(holder, REGISTER, 0, 10);
	assert_runs(holder, ACQUIRE(WEAR), 10, 0);
	assert_int_equal(fake_write_block(nameless.io, 1, 0, 1)->status, CONFLICT);
	assert_string_equal(node_summary(nameless), "5: 1=10*");

	assert_int_equal(fake_submit(nameless.admin, set, holders, 16)->status, too_late);
	fake_lose_queue(nameless.io);
	fake_settle();
	assert_int_equal(fake_submit(nameless.admin, set, zero, 16)->status, INVALID_FIELD);
	assert_int_equal(fake_status(nameless.admin, set_feature_sqe(NVME_FEAT_FID_HOST_ID, 0), 8),
			 INVALID_FIELD);
	assert_int_equal(fake_submit(nameless.admin, set, holders, 16)->status, 0);
	assert_int_equal(fake_submit(nameless.admin, set, holders, 16)->status, too_late);

	struct fake_connect connect = fake_io_connect(nameless.admin, 1);
	struct fake_queue *io = fake_open_queue();

	uuid_copy(connect.data.hostid, holders);
	assert_int_equal(fake_send_connect(io, &connect)->status, 0);
	assert_int_equal(fake_write_block(io, 1, 0, 1)->status, 0);
}

static void a_clone_with_the_holders_identifier_is_another_host(void **state)
{
	(void)state;
	struct node holder = node_connect(1, 1, 1), clone = node_connect_as("clone", 1, 2, 1);

	assert_runs(holder, REGISTER, 0, 10);
	assert_runs(holder, ACQUIRE(WERO), 10, 0);
	assert_int_equal(fake_write_block(clone.io, 1, 0, 1)->status, CONFLICT);
	assert_int_equal(node_run(clone, RELEASE(WERO), 10, 0), CONFLICT);

	assert_runs(clone, REGISTER, 0, 11);
	assert_string_equal(node_summary(clone), "3: 1=10* 1=11");
	assert_runs(clone, ABORT(WE), 11, 10);
	assert_string_equal(node_summary(holder), "1: 1=11*");
	assert_int_equal(fake_write_block(holder.io, 1, 0, 1)->status, CONFLICT);
	assert_int_equal(fake_write_block(clone.io, 1, 0, 1)->status, 0);
	assert_int_equal(node_notification(holder)->rnlpt,
			 NVME_RESV_NOTIFY_RNLPT_REGISTRATION_PREEMPTED);
}

static void reserve_and_release(struct node holder)
{
	assert_runs(holder, ACQUIRE(WERO), 10, 0);
	assert_runs(holder, RELEASE(WERO), 10, 0);
}

static void notifications_reach_every_controller_and_queue_up(void **state)
{
	(void)state;
	const unsigned capacity = 64, lost = 3;
	struct node holder = node_connect(1, 1, 1), first = node_connect(2, 1, 1),
		    second = node_connect(2, 2, 1), holder_again = node_connect(1, 2, 1);
	struct fake_request *event = fake_request_event(first.admin);

	assert_runs(holder, REGISTER, 0, 10);
	assert_runs(first, REGISTER, 0, 20);
	assert_waits(event);
	reserve_and_release(holder);
	assert_int_equal(event->status, 0);
	assert_int_equal(event->request.cqe.result, RESERVATION_EVENT);
	assert_int_equal(fake_result(second.admin, SQE(.opcode = nvme_admin_async_event)),
			 RESERVATION_EVENT);
	assert_all_bytes(node_notification(holder_again), 64, 0);

	event = fake_request_event(first.admin);
	for (unsigned i = 1; i < capacity + lost; i++)
		reserve_and_release(holder);
	assert_waits(event);
	for (unsigned i = 1; i <= capacity; i++) {
		const struct nvme_resv_notification_log *page = node_notification(first);

		assert_int_equal(page->lpc, i < capacity ? i : capacity + lost);
		assert_int_equal(page->nalp, capacity - i);
	}
	assert_all_bytes(node_notification(first), 64, 0);
	reserve_and_release(holder);
	assert_int_equal(event->status, 0);

	fake_set_cc(second.admin, 0);
	fake_settle();
	fake_set_cc(second.admin, FAKE_CC_ENABLE);
	assert_all_bytes(node_notification(second), 64, 0);
}

static void the_mask_silences_its_own_kind_on_its_own_namespace(void **state)
{
	(void)state;
	const struct nvme_sqe get = get_feature_sqe(NVME_FEAT_FID_RESV_MASK, 0);
	struct node holder = node_connect(1, 1, 1), other = node_connect(2, 1, 1);

	fake_add_disk(fake.subsystem, 2);
	for (unsigned masked = 1; masked <= 3; masked++) {
		fake_result(
			other.admin,
			for_namespace(set_feature_sqe(NVME_FEAT_FID_RESV_MASK, 1 << masked), 1));
		assert_int_equal(fake_result(other.admin, for_namespace(get, 1)), 1 << masked);
		assert_int_equal(fake_result(other.admin, for_namespace(get, 2)), 0);
		assert_runs(holder, REGISTER, 0, 10);
		assert_runs(other, REGISTER, 0, 20);
		assert_runs(holder, PREEMPT(0), 10, 20);
		assert_runs(other, REGISTER, 0, 20);
		reserve_and_release(holder);
		assert_runs(holder, CLEAR, 10, 0);
		for (unsigned type = 1; type <= 3; type++) {
			if (type != masked)
				assert_int_equal(node_notification(other)->rnlpt, type);
		}
		assert_int_equal(node_notification(other)->rnlpt, 0);
	}

	const struct nvme_sqe set_all = set_feature_sqe(NVME_FEAT_FID_RESV_MASK, UINT32_MAX);

	fake_result(other.admin, for_namespace(set_all, NVME_NSID_ALL));
	assert_int_equal(fake_result(other.admin, for_namespace(get, 2)), 0xe);
	assert_int_equal(fake_status(other.admin, for_namespace(get, NVME_NSID_ALL), 0),
			 INVALID_FIELD);
	assert_int_equal(fake_status(other.admin, for_namespace(set_all, 3), 0), INVALID_FIELD);
	assert_int_equal(fake_status(other.admin, set_all, 0), GENERIC_ERROR(NVME_SC_INVALID_NS));
}

static uint8_t capabilities_of(struct node node)
{
	const struct nvme_id_ns *id =
		fake_fetch(node.admin, identify_sqe(NVME_IDENTIFY_CNS_NS, node.nsid), 4096);
	const struct nvme_id_independent_id_ns *independent = fake_fetch(
		node.admin, identify_sqe(NVME_IDENTIFY_CNS_CSI_INDEPENDENT_ID_NS, node.nsid), 4096);

	assert_int_equal(id->rescap, independent->rescap);
	return id->rescap;
}

static void a_shared_namespace_offers_none(void **state)
{
	(void)state;
	struct node node = node_connect(1, 1, 1);

	assert_int_equal(capabilities_of(node), 0xff);
	atomic_load(&fake.subsystem->namespaces[0])->is_shared = true;
	assert_int_equal(capabilities_of(node), 0);
	assert_int_equal(node_run(node, REGISTER, 0, 10), GENERIC_ERROR(NVME_SC_INVALID_OPCODE));
	assert_int_equal(fake_status(node.io, report_sqe(1, 64), 64),
			 GENERIC_ERROR(NVME_SC_INVALID_OPCODE));
	assert_int_equal(fake_status(node.admin,
				     for_namespace(get_feature_sqe(NVME_FEAT_FID_RESV_MASK, 0), 1),
				     0),
			 INVALID_FIELD);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TARGET_TEST(abort_waits_for_the_victims_writes_on_every_path_and_no_others),
		TARGET_TEST(every_change_waits_for_the_writes_that_it_fences_and_no_others),
		TARGET_TEST(writes_that_waited_are_refused_when_they_run),
		TARGET_TEST(a_lost_queue_ends_what_has_begun_and_drops_the_rest),
		TARGET_TEST(a_namespace_may_go_in_the_middle_of_commands),
		TARGET_TEST(a_report_counts_registrants_connected_or_not),
		TARGET_TEST(malformed_commands_are_refused),
		TARGET_TEST(a_host_without_an_identifier_is_a_stranger_until_it_sets_one),
		TARGET_TEST(a_clone_with_the_holders_identifier_is_another_host),
		TARGET_TEST(notifications_reach_every_controller_and_queue_up),
		TARGET_TEST(the_mask_silences_its_own_kind_on_its_own_namespace),
		TARGET_TEST(a_shared_namespace_offers_none),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
