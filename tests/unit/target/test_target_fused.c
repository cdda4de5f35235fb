/* SPDX-License-Identifier: BSD-3-Clause */
/* Fused Compare and Write. Odd queues are on one worker and even ones on the other. */
#include "nvme/target/core/namespace_state.h"
#include "tests/unit/support/fake_commands.h"

#define FIRST NVME_SQE_FUSE_FIRST
#define SECOND_HALF NVME_SQE_FUSE_SECOND
#define FAILED NVME_SC_FUSED_FAIL
#define MISSING NVME_SC_FUSED_MISSING
#define BAD_FIELD GENERIC_ERROR(NVME_SC_INVALID_FIELD)
#define SLOW 2

static struct fake_queue *admin, *one, *two;
static struct slow_bdev *slow;

static int setup(void **state)
{
	fake_setup(state);
	slow = fake_add_slow_disk(SLOW);
	admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	one = fake_io_queue(admin, 1);
	two = fake_io_queue(admin, 2);
	return 0;
}

static uint8_t slow_block(uint64_t block)
{
	struct fake_request *read =
		fake_submit(two, block_sqe(nvme_cmd_read, SLOW, block, 1), NULL, FAKE_BLOCK_SIZE);

	fake_drain(slow);
	assert_int_equal(read->status, 0);
	return *(uint8_t *)read->request.data;
}

static void a_pair_writes_only_what_compares_equal(void **state)
{
	(void)state;
	assert_pair(fake_submit_pair(one, 1, 5, 0, 7), 0, 0);
	assert_pair(fake_submit_pair(two, 1, 5, 0, 8), COMPARE_FAILED, FAILED);
	assert_int_equal(fake_read_block(one, 1, 5), 7);
	assert_int_equal(namespace_state(queue_find_namespace(&one->queue, 1))->flags, 0);
}

static void pairs_go_by_arrival_and_not_by_their_data(void **state)
{
	(void)state;
	struct fake_pair early = fake_prepare_pair(one, 1, 5, 1, 2);
	struct fake_pair late = fake_prepare_pair(one, 1, 5, 0, 1);

	fake_start(late.second);
	fake_start(early.first);
	assert_pair(late, STILL_RUNNING, STILL_RUNNING);
	fake_start(late.first);
	assert_pair(late, 0, 0);
	fake_start(early.second);
	assert_pair(early, 0, 0);
	assert_int_equal(fake_read_block(one, 1, 5), 2);
}

static void a_half_alone_is_missing_its_partner(void **state)
{
	(void)state;
	struct fake_request *waiting = fake_start(fake_prepare_half(one, FIRST, 1, 5, 0));
	struct fake_request *without_data = fake_prepare_half(one, FIRST, 1, 5, 0);

	assert_int_equal(waiting->status, MISSING);
	assert_int_equal(fake_read_block(one, 1, 5), 0);
	assert_int_equal(fake_prepare_half(one, SECOND_HALF, 1, 5, 9)->status, MISSING);
	assert_int_equal(fake_start(without_data)->status, MISSING);
	assert_int_equal(fake_read_block(one, 1, 5), 0);
}

static void the_first_half_completes_first_whichever_fails(void **state)
{
	(void)state;
	const nvme_status_t digest = NVME_SC_TRAN_TPORT_ERROR;

	for (unsigned i = 0; i < 4; i++) {
		struct fake_pair pair = fake_prepare_pair(one, 1, 5, 0, 9);
		bool first_fails = i & 1, fails_early = i & 2;
		struct fake_request *bad = first_fails ? pair.first : pair.second;
		struct fake_request *good = first_fails ? pair.second : pair.first;

		if (!fails_early)
			fake_start(good);
		target_request_fail(&bad->request, digest);
		if (fails_early)
			fake_start(good);
		assert_int_equal(bad->status, digest);
		assert_int_equal(good->status, FAILED);
		assert_true(pair.first->request.cqe.sq_head < pair.second->request.cqe.sq_head);
	}
	assert_int_equal(fake_read_block(one, 1, 5), 0);
}

static struct fake_pair submit_sqes(struct nvme_sqe first, struct nvme_sqe second)
{
	struct fake_pair pair;

	pair.first = fake_submit(one, first, NULL, (first.cdw12 + 1) * FAKE_BLOCK_SIZE);
	pair.second = fake_submit(one, second, NULL, (second.cdw12 + 1) * FAKE_BLOCK_SIZE);
	return pair;
}

static void bad_pairs_are_refused(void **state)
{
	(void)state;
	const struct nvme_sqe first = half_sqe(FIRST, 1, 5, 1);
	struct nvme_sqe read = half_sqe(SECOND_HALF, 1, 5, 1), write = first;

	read.opcode = nvme_cmd_read;
	write.opcode = nvme_cmd_write;
	assert_pair(submit_sqes(first, read), FAILED, BAD_FIELD);
	assert_pair(submit_sqes(write, half_sqe(SECOND_HALF, 1, 5, 1)), BAD_FIELD, FAILED);
	assert_pair(submit_sqes(first, half_sqe(SECOND_HALF, 1, 6, 1)), BAD_FIELD, BAD_FIELD);
	assert_pair(submit_sqes(first, half_sqe(SECOND_HALF, 1, 5, 2)), BAD_FIELD, BAD_FIELD);
	assert_pair(submit_sqes(first, half_sqe(SECOND_HALF, SLOW, 5, 1)), BAD_FIELD, BAD_FIELD);
	assert_pair(submit_sqes(half_sqe(FIRST, 1, 0, 9), half_sqe(SECOND_HALF, 1, 0, 9)),
		    GENERIC_ERROR(NVME_SC_AWU_EXCEEDED), FAILED);
	assert_pair(submit_sqes(half_sqe(FIRST, 1, 0, 8), half_sqe(SECOND_HALF, 1, 0, 8)),
		    COMPARE_FAILED, FAILED);
	assert_pair(fake_prepare_pair(one, 1, FAKE_BLOCKS, 0, 1), GENERIC_ERROR(NVME_SC_LBA_RANGE),
		    FAILED);
	assert_int_equal(fake_read_block(one, 1, 5), 0);
}

static void a_shared_namespace_offers_none(void **state)
{
	(void)state;
	const struct nvme_id_ctrl *controller =
		fake_fetch(admin, identify_sqe(NVME_IDENTIFY_CNS_CTRL, 0), 4096);
	const struct nvme_id_ns *id =
		fake_fetch(admin, identify_sqe(NVME_IDENTIFY_CNS_NS, 1), 4096);

	assert_int_equal(controller->fuses, NVME_CTRL_FUSES_COMPARE_AND_WRITE);
	assert_true(id->nacwu == 7 && id->nsfeat & NVME_NS_FEAT_NATOMIC);
	queue_find_namespace(&one->queue, 1)->is_shared = true;
	controller = fake_fetch(admin, identify_sqe(NVME_IDENTIFY_CNS_CTRL, 0), 4096);
	assert_int_equal(controller->fuses, 0);
	assert_pair(fake_prepare_pair(one, 1, 5, 0, 1), BAD_FIELD, FAILED);
}

static void a_waiting_half_can_be_aborted_moved_or_lost(void **state)
{
	(void)state;
	struct fake_pair pair = fake_prepare_pair(one, 1, 5, 0, 1);

	fake_start(pair.first);
	fake_move(one);
	assert_true(fake_abort(admin, pair.first));
	fake_start(pair.second);
	assert_pair(pair, NVME_SC_ABORT_REQ, FAILED);

	pair = fake_prepare_pair(one, 1, 5, 0, 2);
	fake_start(pair.second);
	assert_false(fake_abort(admin, pair.second));
	assert_int_equal(one->queue.movable, 1);
	fake_move(one);
	fake_start(pair.first);
	assert_pair(pair, 0, 0);

	pair = fake_prepare_pair(one, 1, 5, 2, 3);
	fake_start(pair.second);
	fake_lose_queue(one);
	assert_true(one->drained);
	assert_pair(pair, STILL_RUNNING, NVME_SC_ABORT_QUEUE); /* the transport forgets the first */
	assert_int_equal(fake_read_block(two, 1, 5), 2);
}

static void a_pair_waits_for_earlier_writes_to_its_blocks_only(void **state)
{
	(void)state;
	fake_write_block(one, SLOW, 4, 1);

	struct fake_pair pair = fake_submit_pair(two, SLOW, 5, 0, 2);

	fake_settle();
	assert_int_equal(slow->waiting_count, 2);
	fake_drain(slow);
	assert_pair(pair, 0, 0);

	fake_write_block(one, SLOW, 5, 3);
	pair = fake_submit_pair(two, SLOW, 5, 3, 4);
	fake_settle();
	assert_int_equal(slow->waiting_count, 1);
	fake_drain(slow);
	assert_pair(pair, 0, 0);
}

static void only_what_modifies_its_blocks_waits_for_a_pair(void **state)
{
	(void)state;
	const struct nvme_dsm_range ranges[] = {{.slba = 90, .nlb = 1}, {.slba = 3, .nlb = 3}};
	const struct nvme_copy_range source = {.slba = 50, .nlb = 1};
	const struct nvme_sqe deallocate =
		SQE(.opcode = nvme_cmd_dsm, .nsid = SLOW, .cdw10 = 1, .cdw11 = NVME_DSMGMT_AD);
	struct fake_pair pair = fake_submit_pair(one, SLOW, 5, 0, 1);

	fake_settle();
	assert_int_equal(slow->waiting_count, 1);
	fake_submit(two, deallocate, ranges, sizeof(ranges));
	fake_submit(two, block_sqe(nvme_cmd_write_zeroes, SLOW, 0, 6), NULL, 0);
	fake_submit(one, copy_sqe(SLOW, 4, 1), &source, sizeof(source));
	fake_write_block(two, SLOW, 5, 0);
	fake_settle();
	assert_int_equal(slow->waiting_count, 1);
	fake_write_block(two, SLOW, 4, 2);
	fake_write_block(one, SLOW, 6, 2);
	fake_submit(two, copy_sqe(SLOW, 3, 1), &source, sizeof(source));
	assert_int_equal(slow->waiting_count, 4);
	assert_int_equal(fake_write_block(two, 1, 5, 2)->status, 0);
	fake_drain(slow);
	assert_pair(pair, 0, 0);
	assert_int_equal(slow_block(5), 0);
}

static void a_write_keeps_its_place_among_pairs(void **state)
{
	(void)state;
	struct fake_pair before = fake_submit_pair(one, SLOW, 5, 0, 1);

	fake_settle();
	fake_write_block(one, SLOW, 5, 2);

	struct fake_pair after = fake_submit_pair(two, SLOW, 5, 2, 3);

	fake_drain(slow);
	assert_pair(before, 0, 0);
	assert_pair(after, 0, 0);
}

static void more_pairs_than_range_locks_all_complete(void **state)
{
	(void)state;
	struct fake_pair pairs[50];

	for (unsigned i = 0; i < ARRAY_SIZE(pairs); i++)
		pairs[i] = fake_submit_pair(i % 2 ? one : two, SLOW, i, 0, 1);
	fake_drain(slow);
	for (unsigned i = 0; i < ARRAY_SIZE(pairs); i++)
		assert_pair(pairs[i], 0, 0);
}

static void backend_errors_go_to_the_half_that_met_them(void **state)
{
	(void)state;
	struct fake_pair pair = fake_submit_pair(one, SLOW, 5, 0, 1);

	fake_settle();
	slow_bdev_finish(slow, NVME_SC_INTERNAL);
	assert_pair(pair, NVME_SC_INTERNAL, FAILED);
	pair = fake_submit_pair(one, SLOW, 5, 0, 1);
	fake_settle();
	slow_bdev_finish(slow, 0);
	slow_bdev_finish(slow, NVME_SC_INTERNAL);
	assert_pair(pair, 0, NVME_SC_INTERNAL);
}

/* The pair starts before the write hold, and meets it when its range lock is granted. */
static void a_pair_obeys_and_causes_a_write_hold(void **state)
{
	(void)state;
	struct fake_pair lost = fake_submit_pair(one, SLOW, 9, 0, 1);

	fake_settle();

	struct fake_pair held = fake_submit_pair(two, 1, 5, 0, 1);

	fake_lose_queue(one);

	struct fake_pair aborted = fake_submit_pair(two, 1, 6, 0, 1);

	assert_pair(held, STILL_RUNNING, STILL_RUNNING);
	assert_true(fake_abort(admin, aborted.second));
	assert_pair(aborted, FAILED, NVME_SC_ABORT_REQ);
	fake_drain(slow);
	assert_pair(lost, 0, 0);
	assert_pair(held, 0, 0);
}

static void note_removed(struct target_removal *removal)
{
	removal->done = NULL;
}

static void removal_waits_for_a_running_pair_and_fails_the_rest(void **state)
{
	(void)state;
	struct target_removal removal = {.done = note_removed};
	struct fake_pair running = fake_submit_pair(one, SLOW, 5, 0, 1);

	fake_settle();

	struct fake_pair queued = fake_submit_pair(two, SLOW, 5, 1, 2);
	struct fake_request *write = fake_write_block(two, SLOW, 5, 3);
	struct fake_request *half = fake_start(fake_prepare_half(two, FIRST, SLOW, 5, 0));

	assert_int_equal(
		target_subsystem_remove_namespace(fake.subsystem, SLOW, &removal, &fake.error), 0);
	fake_settle();
	assert_non_null(removal.done);
	fake_drain(slow);
	assert_null(removal.done);
	assert_pair(running, 0, 0);
	assert_pair(queued, BAD_FIELD, FAILED);
	assert_int_equal(write->status, BAD_FIELD);
	assert_pair((struct fake_pair){half, fake_prepare_half(two, SECOND_HALF, SLOW, 5, 0)},
		    FAILED, BAD_FIELD);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, setup, fake_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_pair_writes_only_what_compares_equal),
		TEST(pairs_go_by_arrival_and_not_by_their_data),
		TEST(a_half_alone_is_missing_its_partner),
		TEST(the_first_half_completes_first_whichever_fails),
		TEST(bad_pairs_are_refused),
		TEST(a_shared_namespace_offers_none),
		TEST(a_waiting_half_can_be_aborted_moved_or_lost),
		TEST(a_pair_waits_for_earlier_writes_to_its_blocks_only),
		TEST(only_what_modifies_its_blocks_waits_for_a_pair),
		TEST(a_write_keeps_its_place_among_pairs),
		TEST(more_pairs_than_range_locks_all_complete),
		TEST(backend_errors_go_to_the_half_that_met_them),
		TEST(a_pair_obeys_and_causes_a_write_hold),
		TEST(removal_waits_for_a_running_pair_and_fails_the_rest),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
