/* SPDX-License-Identifier: BSD-3-Clause */
/* Compare and Copy, and the bounce buffers that they share. */
#include "nvme/bdev/memory/memory.h"
#include "nvme/target/nvm/bounce_buffer.h"
#include "tests/unit/support/fake_commands.h"

#define SLOW 2
#define CHUNK_BLOCKS (BOUNCE_BUFFER_SIZE / FAKE_BLOCK_SIZE)

static struct fake_queue *admin, *queue;
static struct slow_bdev *slow;

static int setup(void **state)
{
	fake_setup(state);
	slow = fake_add_slow_disk(SLOW);
	admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	queue = fake_io_queue(admin, 1);
	return 0;
}

static struct fake_request *compare_zeros(uint32_t nsid)
{
	static const uint8_t zeros[FAKE_BLOCK_SIZE];

	return fake_submit(queue, block_sqe(nvme_cmd_compare, nsid, 0, 1), zeros, sizeof(zeros));
}

static struct fake_request *copy(uint32_t nsid, uint64_t from, uint64_t to, uint32_t count)
{
	const struct nvme_copy_range range = {.slba = from, .nlb = count - 1};

	return fake_submit(queue, copy_sqe(nsid, to, 1), &range, sizeof(range));
}

static void a_stalled_device_keeps_only_its_share_of_bounce_buffers(void **state)
{
	(void)state;
	struct fake_request *stalled[3 * BOUNCE_BUFFER_COUNT];

	for (unsigned i = 0; i < ARRAY_SIZE(stalled); i++)
		stalled[i] = i % 2 ? compare_zeros(SLOW) : copy(SLOW, 1, 2 + i, 1);
	assert_int_equal(slow->waiting_count, BOUNCE_BUFFERS_PER_NAMESPACE);
	assert_int_equal(compare_zeros(1)->status, 0);
	fake_drain(slow);
	for (unsigned i = 0; i < ARRAY_SIZE(stalled); i++)
		assert_int_equal(stalled[i]->status, 0);
}

#define FULL_SHARES (BOUNCE_BUFFER_COUNT / BOUNCE_BUFFERS_PER_NAMESPACE)
#define FIRST_STALLED 10

static void stall(struct slow_bdev **disks, unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		disks[i] = fake_add_slow_disk(FIRST_STALLED + i);
		for (unsigned slot = 0; slot < BOUNCE_BUFFERS_PER_NAMESPACE; slot++)
			compare_zeros(FIRST_STALLED + i);
	}
}

static void stalled_devices_leave_a_small_buffer_to_each_other(void **state)
{
	(void)state;
	const uint32_t blocks = 2 * BOUNCE_SMALL_SIZE / FAKE_BLOCK_SIZE + 1;
	struct slow_bdev *disks[FULL_SHARES + BOUNCE_SMALL_COUNT - 1];

	for (uint32_t block = 0; block < blocks; block++)
		fake_write_block(queue, 1, block, block + 1);
	stall(disks, ARRAY_SIZE(disks));

	struct fake_request *copied = copy(1, 0, 100, blocks);

	assert_pair(fake_submit_pair(queue, 1, 200, 0, 1), 0, 0);
	assert_int_equal(copied->status, 0);
	for (uint32_t block = 0; block <= blocks; block++)
		assert_int_equal(fake_read_block(queue, 1, 100 + block),
				 (block + 1) % (blocks + 1));
	for (unsigned i = 0; i < ARRAY_SIZE(disks); i++)
		fake_drain(disks[i]);
}

static void a_large_block_takes_several_small_buffers(void **state)
{
	(void)state;
	const struct bdev_options options = {
		.name = "large", .block_count = 2, .block_size = BDEV_MAX_BLOCK_SIZE};
	struct target_namespace_options large = {
		.bdev = bdev_open_ram(fake.bdevs, &options, &fake.error), .nsid = 3};
	const struct bounce_buffers *pool = &queue->queue.thread->bounce_buffers;
	struct slow_bdev *disks[FULL_SHARES + 1], *wrapped = slow_bdev_wrap(large.bdev);

	large.bdev = &wrapped->bdev;
	assert_int_equal(bdev_set_add(fake.bdevs, large.bdev, &fake.error), 0);
	assert_int_equal(target_subsystem_add_namespace(fake.subsystem, &large, &fake.error), 3);
	stall(disks, ARRAY_SIZE(disks));

	struct fake_request *copied = copy(3, 0, 1, 1);

	assert_int_equal(~pool->free_small, 0xff01);
	fake_drain(wrapped);
	assert_int_equal(copied->status, 0);
	assert_int_equal(~pool->free_small, 1);
	for (unsigned i = 0; i < ARRAY_SIZE(disks); i++)
		fake_drain(disks[i]);
}

static void without_bounce_buffers_commands_wait(void **state)
{
	(void)state;
	struct slow_bdev *disks[FULL_SHARES + BOUNCE_SMALL_COUNT];

	stall(disks, ARRAY_SIZE(disks));

	struct fake_request *waiter = compare_zeros(1);

	assert_int_equal(waiter->status, STILL_RUNNING);
	fake_drain(disks[ARRAY_SIZE(disks) - 1]);
	assert_int_equal(waiter->status, 0);
	for (unsigned i = 0; i < ARRAY_SIZE(disks); i++)
		fake_drain(disks[i]);
}

static void a_failed_copy_names_the_range(void **state)
{
	(void)state;
	const struct nvme_copy_range ranges[] = {{.slba = 1}, {.slba = 2}, {.slba = 3}};
	struct nvme_sqe sqe = copy_sqe(SLOW, 100, ARRAY_SIZE(ranges));

	sqe.cdw12 |= NVME_IO_FUA << 16;

	struct fake_request *command = fake_submit(queue, sqe, ranges, sizeof(ranges));

	slow_bdev_finish(slow, 0);
	assert_true(slow_bdev_oldest(slow)->force_unit_access);
	slow_bdev_finish(slow, 0);
	fake_settle();
	slow_bdev_finish(slow, 0);
	slow_bdev_finish(slow, NVME_SC_CAP_EXCEEDED);
	assert_int_equal(command->status, NVME_SC_CAP_EXCEEDED);
	assert_int_equal(command->request.cqe.result, 1);
}

static void a_long_copy_ends_with_its_queue(void **state)
{
	(void)state;
	struct fake_request *command = copy(SLOW, 0, 1024, 4 * CHUNK_BLOCKS);

	fake_lose_queue(queue);
	slow_bdev_finish(slow, 0);
	assert_false(queue->drained);
	slow_bdev_finish(slow, 0);
	fake_settle();
	assert_int_equal(command->status, NVME_SC_ABORT_QUEUE);
}

static void bad_copies_are_refused(void **state)
{
	(void)state;
	const nvme_status_t too_big = SPECIFIC_ERROR(NVME_SC_CMD_SIZE_LIMIT_EXCEEDED);
	const nvme_status_t outside = GENERIC_ERROR(NVME_SC_LBA_RANGE);
	const struct nvme_id_ns *id =
		fake_fetch(admin, identify_sqe(NVME_IDENTIFY_CNS_NS, 1), 4096);
	struct nvme_sqe other_format = copy_sqe(SLOW, 0, 1);

	other_format.cdw12 |= 1 << 8;
	assert_int_equal(fake_status(queue, other_format, 40),
			 GENERIC_ERROR(NVME_SC_INVALID_FIELD));
	assert_int_equal(fake_status(queue, copy_sqe(SLOW, 0, 2), 32),
			 GENERIC_ERROR(NVME_SC_SGL_INVALID_DATA));
	assert_int_equal(fake_status(queue, copy_sqe(SLOW, 0, id->msrc + 2), 8192), too_big);
	assert_int_equal(copy(SLOW, 0, 0, id->mcl + 1)->status, too_big);
	assert_int_equal(copy(SLOW, 0, 0, id->mssrl)->status, outside);
	assert_int_equal(copy(SLOW, FAKE_BLOCKS - 1, 0, 2)->status, outside);
	assert_int_equal(copy(SLOW, 0, FAKE_BLOCKS - 1, 2)->status, outside);
	assert_int_equal(copy(SLOW, UINT64_MAX, 9, 2)->status, outside);
	assert_int_equal(copy(SLOW, 0, 1, 2)->status, SPECIFIC_ERROR(0x87));
	assert_int_equal(slow->waiting_count, 0);
}

static void smart_counts_them_and_a_miscompare_is_no_media_error(void **state)
{
	(void)state;
	assert_int_equal(compare_zeros(1)->status, 0);
	fake_write_block(queue, 1, 0, 1);
	assert_int_equal(compare_zeros(1)->status, COMPARE_FAILED);
	copy(1, 0, 1024, 1000);
	fake_settle();

	const struct nvme_smart_log *log =
		fake_fetch(admin, log_sqe(NVME_LOG_LID_SMART, 0, 512), 512);

	assert_int_equal(log->host_reads[0], 2);
	assert_int_equal(log->host_writes[0], 2);
	assert_int_equal(log->data_units_read[0], 1);
	assert_int_equal(log->data_units_written[0], 2);
	assert_int_equal(log->media_errors[0], 0);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, setup, fake_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_stalled_device_keeps_only_its_share_of_bounce_buffers),
		TEST(stalled_devices_leave_a_small_buffer_to_each_other),
		TEST(a_large_block_takes_several_small_buffers),
		TEST(without_bounce_buffers_commands_wait),
		TEST(a_failed_copy_names_the_range),
		TEST(a_long_copy_ends_with_its_queue),
		TEST(bad_copies_are_refused),
		TEST(smart_counts_them_and_a_miscompare_is_no_media_error),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
