/* SPDX-License-Identifier: BSD-3-Clause */
/* The NVM command set. */
#include "tests/unit/support/fake_transport.h"

#define FUA (1U << 30)
#define DEALLOCATE (1U << 25)
#define READ_ERROR NVME_STATUS(NVME_SCT_MEDIA, NVME_SC_READ_ERROR)

static struct fake_queue *open_io_queue(void)
{
	return fake_io_queue(fake_controller(FAKE_SUBSYSTEM, FAKE_HOST), 1);
}

static struct nvme_sqe deallocate_sqe(uint32_t nsid, uint32_t range_count)
{
	return SQE(.opcode = nvme_cmd_dsm, .nsid = nsid, .cdw10 = range_count - 1,
		   .cdw11 = NVME_DSMGMT_AD);
}

static void the_largest_write_reads_back_on_another_worker(void **state)
{
	(void)state;
	static uint8_t data[FAKE_MAX_IO_SIZE];
	const uint32_t count = sizeof(data) / FAKE_BLOCK_SIZE, first = FAKE_BLOCKS - count;
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *writer = fake_io_queue(admin, 1), *reader = fake_io_queue(admin, 2);

	for (size_t i = 0; i < sizeof(data); i++)
		data[i] = i % 251;
	assert_int_equal(
		fake_submit(writer, block_sqe(nvme_cmd_write, 1, first, count), data, sizeof(data))
			->status,
		0);
	assert_memory_equal(
		fake_fetch(reader, block_sqe(nvme_cmd_read, 1, first, count), sizeof(data)), data,
		sizeof(data));
	assert_int_equal(fake_read_block(reader, 1, first - 1), 0);
}

static void bad_commands_fail_before_data_moves(void **state)
{
	(void)state;
	const struct {
		struct nvme_sqe sqe;
		uint32_t length;
		uint8_t code;
	} cases[] = {
		{block_sqe(nvme_cmd_read, 0, 0, 1), 512, NVME_SC_INVALID_NS},
		{block_sqe(nvme_cmd_read, 2, 0, 1), 512, NVME_SC_INVALID_FIELD},
		{block_sqe(nvme_cmd_write, NVME_NSID_ALL, 0, 1), 512, NVME_SC_INVALID_NS},
		{block_sqe(nvme_cmd_write_zeroes, NVME_NSID_ALL, 0, 1), 0, NVME_SC_INVALID_NS},
		{block_sqe(nvme_cmd_flush, 1025, 0, 1), 0, NVME_SC_INVALID_NS},
		{block_sqe(nvme_cmd_read, 1, FAKE_BLOCKS, 1), 512, NVME_SC_LBA_RANGE},
		{block_sqe(nvme_cmd_write, 1, FAKE_BLOCKS - 1, 2), 1024, NVME_SC_LBA_RANGE},
		{block_sqe(nvme_cmd_write, 1, UINT64_MAX, 2), 1024, NVME_SC_LBA_RANGE},
		{block_sqe(nvme_cmd_write_zeroes, 1, UINT64_MAX, 2), 0, NVME_SC_LBA_RANGE},
		{block_sqe(nvme_cmd_read, 1, 0, 257), 257 * 512, NVME_SC_INVALID_FIELD},
		{block_sqe(nvme_cmd_read, 1, 0, 2), 512, NVME_SC_SGL_INVALID_DATA},
		{block_sqe(nvme_cmd_write, 1, 0, 1), 1024, NVME_SC_SGL_INVALID_DATA},
		{block_sqe(nvme_cmd_verify, 1, 0, 1), 512, NVME_SC_INVALID_OPCODE},
		{deallocate_sqe(1, 2), 16, NVME_SC_SGL_INVALID_DATA},
		{deallocate_sqe(1, 1), UINT32_MAX, NVME_SC_SGL_INVALID_DATA},
	};
	struct fake_queue *io = open_io_queue();

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(fake_prepare(io, cases[i].sqe, NULL, cases[i].length)->status,
				 GENERIC_ERROR(cases[i].code));
	assert_int_equal(fake_read_block(io, 1, 0), 0);
}

static void write_zeroes_clears_its_range_and_ignores_the_sgl(void **state)
{
	(void)state;
	struct fake_queue *io = open_io_queue();

	fake_write_block(io, 1, 0, 7);
	fake_write_block(io, 1, 1, 7);
	fake_write_block(io, 1, 1000, 7);
	fake_write_block(io, 1, 1001, 7);
	assert_int_equal(fake_status(io, block_sqe(nvme_cmd_write_zeroes, 1, 1, 1000), UINT32_MAX),
			 0);
	assert_int_equal(fake_read_block(io, 1, 0), 7);
	assert_int_equal(fake_read_block(io, 1, 1), 0);
	assert_int_equal(fake_read_block(io, 1, 1000), 0);
	assert_int_equal(fake_read_block(io, 1, 1001), 7);
}

static void deallocation_checks_every_range_first(void **state)
{
	(void)state;
	struct nvme_dsm_range ranges[NVME_DSM_MAX_RANGES] = {
		{.slba = 1, .nlb = 1},
		{.slba = 2, .nlb = 0},
		{.slba = 3, .nlb = 1},
		{.slba = UINT64_MAX, .nlb = 2},
	};
	struct fake_queue *io = open_io_queue();
	struct nvme_sqe hint = deallocate_sqe(1, 3);

	for (unsigned block = 1; block <= 3; block++)
		fake_write_block(io, 1, block, 7);
	assert_int_equal(fake_submit(io, deallocate_sqe(1, 4), ranges, sizeof(ranges))->status,
			 GENERIC_ERROR(NVME_SC_LBA_RANGE));
	hint.cdw11 = NVME_DSMGMT_IDR;
	assert_int_equal(fake_submit(io, hint, ranges, sizeof(ranges))->status, 0);
	assert_int_equal(fake_read_block(io, 1, 1), 7);
	assert_int_equal(fake_submit(io, deallocate_sqe(1, 3), ranges, sizeof(ranges))->status, 0);
	assert_int_equal(fake_read_block(io, 1, 1), 0);
	assert_int_equal(fake_read_block(io, 1, 2), 7);
	assert_int_equal(fake_read_block(io, 1, 3), 0);
}

static void deallocation_goes_range_by_range_and_stops_at_an_error(void **state)
{
	(void)state;
	const struct nvme_dsm_range ranges[] = {{0, 1, 10}, {0, 2, 20}, {0, 3, 30}};
	struct slow_bdev *slow = fake_add_slow_disk(2);
	struct fake_request *command =
		fake_submit(open_io_queue(), deallocate_sqe(2, 3), ranges, sizeof(ranges));

	slow_bdev_finish(slow, 0);
	assert_int_equal(command->status, STILL_RUNNING);
	assert_int_equal(slow_bdev_oldest(slow)->operation, BDEV_DEALLOCATE);
	assert_int_equal(slow_bdev_oldest(slow)->first_block, 20);
	assert_int_equal(slow_bdev_oldest(slow)->block_count, 2);
	slow_bdev_finish(slow, NVME_SC_INTERNAL);
	assert_int_equal(command->status, NVME_SC_INTERNAL);
	assert_int_equal(slow->waiting_count, 0);
}

static void flush_reaches_one_namespace_or_all(void **state)
{
	(void)state;
	struct slow_bdev *first = fake_add_slow_disk(2), *last = fake_add_slow_disk(1024);
	struct fake_queue *io = open_io_queue();
	struct fake_request *flush =
		fake_submit(io, SQE(.opcode = nvme_cmd_flush, .nsid = 2), NULL, 0);

	assert_int_equal(slow_bdev_oldest(first)->operation, BDEV_FLUSH);
	slow_bdev_finish(first, 0);
	assert_int_equal(flush->status, 0);
	flush = fake_submit(io, SQE(.opcode = nvme_cmd_flush, .nsid = NVME_NSID_ALL), NULL, 0);
	slow_bdev_finish(first, 0);
	assert_int_equal(flush->status, STILL_RUNNING);
	assert_int_equal(slow_bdev_oldest(last)->operation, BDEV_FLUSH);
	slow_bdev_finish(last, 0);
	assert_int_equal(flush->status, 0);
}

/* What the backend was asked to do for a one-block command on namespace 2. */
static struct bdev_io backend_view(struct fake_queue *io, struct slow_bdev *slow, uint8_t opcode,
				   uint32_t flags)
{
	struct nvme_sqe sqe = block_sqe(opcode, 2, 0, 1);

	sqe.cdw12 |= flags;

	struct fake_request *command = fake_submit(io, sqe, NULL, FAKE_BLOCK_SIZE);
	struct bdev_io seen = *slow_bdev_oldest(slow);

	assert_int_equal(command->status, STILL_RUNNING);
	slow_bdev_finish(slow, 0);
	assert_int_equal(command->status, 0);
	return seen;
}

static void fua_and_a_disabled_cache_reach_the_backend(void **state)
{
	(void)state;
	struct slow_bdev *slow = fake_add_slow_disk(2);
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *io = fake_io_queue(admin, 1);

	assert_false(backend_view(io, slow, nvme_cmd_write, 0).force_unit_access);
	assert_true(backend_view(io, slow, nvme_cmd_write, FUA).force_unit_access);
	assert_true(backend_view(io, slow, nvme_cmd_write_zeroes, FUA).force_unit_access);
	assert_false(backend_view(io, slow, nvme_cmd_write_zeroes, 0).may_deallocate);
	assert_true(backend_view(io, slow, nvme_cmd_write_zeroes, DEALLOCATE).may_deallocate);
	fake_result(admin, set_feature_sqe(NVME_FEAT_FID_VOLATILE_WC, 0));
	assert_true(backend_view(io, slow, nvme_cmd_write, 0).force_unit_access);
	assert_true(backend_view(io, slow, nvme_cmd_write_zeroes, 0).force_unit_access);
	assert_false(backend_view(io, slow, nvme_cmd_read, 0).force_unit_access);
	fake_result(admin, set_feature_sqe(NVME_FEAT_FID_VOLATILE_WC, 1));
	assert_false(backend_view(io, slow, nvme_cmd_write, 0).force_unit_access);
}

static void a_disabled_cache_flushes_once_after_a_deallocation(void **state)
{
	(void)state;
	struct nvme_dsm_range ranges[] = {{.slba = 1, .nlb = 1}, {.slba = 5, .nlb = 2}, {0}};
	struct slow_bdev *slow = fake_add_slow_disk(2);
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *io = fake_io_queue(admin, 1);
	struct fake_request *command =
		fake_submit(io, deallocate_sqe(2, 1), ranges, sizeof(ranges));

	slow_bdev_finish(slow, 0);
	assert_int_equal(command->status, 0);
	fake_result(admin, set_feature_sqe(NVME_FEAT_FID_VOLATILE_WC, 0));
	command = fake_submit(io, deallocate_sqe(2, 3), ranges, sizeof(ranges));
	slow_bdev_finish(slow, 0);
	assert_int_equal(slow_bdev_oldest(slow)->operation, BDEV_DEALLOCATE);
	slow_bdev_finish(slow, 0);
	assert_int_equal(command->status, STILL_RUNNING);
	assert_int_equal(slow_bdev_oldest(slow)->operation, BDEV_FLUSH);
	slow_bdev_finish(slow, 0);
	assert_int_equal(command->status, 0);
}

static uint64_t count_in(const uint8_t field[16])
{
	uint64_t count;

	memcpy(&count, field, sizeof(count));
	return count;
}

static void smart_counts_what_the_workers_did(void **state)
{
	(void)state;
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *queues[] = {fake_io_queue(admin, 1), fake_io_queue(admin, 2)};
	struct slow_bdev *slow = fake_add_slow_disk(2);
	struct fake_request *failing =
		fake_submit(queues[0], block_sqe(nvme_cmd_read, 2, 0, 1), NULL, 512);
	struct nvme_sqe get_smart = log_sqe(NVME_LOG_LID_SMART, 0, 512);

	slow_bdev_finish(slow, READ_ERROR);
	assert_int_equal(failing->status, READ_ERROR);
	for (unsigned i = 0; i < 4; i++)
		fake_fetch(queues[i % 2], block_sqe(nvme_cmd_read, 1, 0, 251), 251 * 512);
	fake_write_block(queues[1], 1, 0, 0);

	struct nvme_smart_log *smart = fake_fetch(admin, get_smart, 512);

	assert_int_equal(count_in(smart->host_reads), 4);
	assert_int_equal(count_in(smart->data_units_read), 2);
	assert_int_equal(count_in(smart->host_writes), 1);
	assert_int_equal(count_in(smart->data_units_written), 1);
	assert_int_equal(count_in(smart->media_errors), 1);
	assert_int_equal(count_in(smart->num_err_log_entries), 1);
	get_smart.nsid = 2;
	smart = fake_fetch(admin, get_smart, 512);
	assert_int_equal(count_in(smart->host_reads), 0);
	assert_int_equal(count_in(smart->media_errors), 1);
	get_smart.nsid = 3;
	assert_int_equal(fake_status(admin, get_smart, 512), GENERIC_ERROR(NVME_SC_INVALID_FIELD));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TARGET_TEST(the_largest_write_reads_back_on_another_worker),
		TARGET_TEST(bad_commands_fail_before_data_moves),
		TARGET_TEST(write_zeroes_clears_its_range_and_ignores_the_sgl),
		TARGET_TEST(deallocation_checks_every_range_first),
		TARGET_TEST(deallocation_goes_range_by_range_and_stops_at_an_error),
		TARGET_TEST(flush_reaches_one_namespace_or_all),
		TARGET_TEST(fua_and_a_disabled_cache_reach_the_backend),
		TARGET_TEST(a_disabled_cache_flushes_once_after_a_deallocation),
		TARGET_TEST(smart_counts_what_the_workers_did),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
