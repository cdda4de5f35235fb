/* SPDX-License-Identifier: BSD-3-Clause */
/* No write that waits, wherever it does, is sent while its namespace has failed over. */
#include "nvme/bdev/core/backend.h"
#include "tests/unit/support/fake_commands.h"

#define SHARED 2
#define INACCESSIBLE NVME_STATUS(NVME_SCT_PATH, NVME_SC_ANA_INACCESSIBLE)

static enum bdev_reach reach;
static struct slow_bdev *disk;
static struct fake_queue *io;

static enum bdev_reach get_reach(const struct bdev *bdev)
{
	(void)bdev;
	return reach;
}

static void take_reports(void)
{
	for (struct bdev *bdev; (bdev = bdev_set_take_reach_change(fake.bdevs));)
		target_review_reach(fake.target, bdev);
}

static void set_reach(enum bdev_reach new_reach)
{
	reach = new_reach;
	bdev_report_reach(&disk->bdev);
	take_reports();
}

static struct fake_queue *connect_queue(void)
{
	return fake_io_queue(fake_controller("ana", FAKE_HOST), 1);
}

static void add_namespace(uint32_t nsid)
{
	struct target_namespace_options options = {.bdev = &disk->bdev, .nsid = nsid};

	assert_int_equal(target_subsystem_add_namespace(fake.subsystem, &options, &fake.error),
			 nsid);
	take_reports();
}

static void open_disk(void)
{
	struct bdev *ram = fake_open_disk();

	bdev_set_remove(fake.bdevs, ram);
	disk = slow_bdev_wrap(ram);
	disk->kind.get_reach = get_reach;
	disk->bdev.is_shared = true;
	assert_int_equal(bdev_set_add(fake.bdevs, &disk->bdev, &fake.error), 0);
}

static int setup(void **state)
{
	fake_setup(state);
	fake_use_clock();
	fake.subsystem = fake_add_subsystem((struct target_subsystem_options){
		.nqn = "ana", .allow_any_host = true, .has_default_ana_group = true});
	reach = BDEV_REACHABLE;
	open_disk();
	add_namespace(SHARED);
	io = connect_queue();
	return 0;
}

static void one_that_waits_in_its_device(void **state)
{
	(void)state;
	fake_write_block(io, SHARED, 0, 1);
	assert_int_equal(bdev_io_recheck(slow_bdev_oldest(disk)), 0);
	set_reach(BDEV_AWAITED);
	assert_int_equal(bdev_io_recheck(slow_bdev_oldest(disk)), INACCESSIBLE);
	fake_lose_queue(io);
	set_reach(BDEV_REACHABLE);
	assert_int_equal(bdev_io_recheck(slow_bdev_oldest(disk)), NVME_SC_ABORT_QUEUE);
	fake_drain(disk);
}

static void one_that_waits_for_a_buffer_or_its_data(void **state)
{
	(void)state;
	struct fake_request *write =
		fake_prepare(io, block_sqe(nvme_cmd_write, SHARED, 0, 1), NULL, FAKE_BLOCK_SIZE);

	set_reach(BDEV_AWAITED);
	assert_int_equal(fake_start(write)->status, INACCESSIBLE);
}

static void one_that_waits_for_a_rate_limit(void **state)
{
	(void)state;
	target_set_rate_limits(fake.target, &disk->bdev,
			       (const uint64_t[BDEV_LIMIT_COUNT]){[BDEV_LIMIT_IOS] = 1});
	fake_write_block(io, SHARED, 0, 1);
	fake_drain(disk);

	struct fake_request *write = fake_write_block(io, SHARED, 0, 2);

	assert_int_equal(disk->waiting_count, 0);
	set_reach(BDEV_AWAITED);
	fake_sleep(2 * SECOND);
	assert_int_equal(write->status, INACCESSIBLE);
}

/* To fail it sooner would send its host to the other daemon while the old write can still land. */
static void one_that_is_held_for_an_older_write(void **state)
{
	(void)state;
	struct fake_queue *admin = fake_controller("ana", FAKE_OTHER_HOST);
	struct fake_queue *old = fake_io_queue(admin, 1), *new = fake_io_queue(admin, 2);

	fake_write_block(old, SHARED, 0, 1);
	fake_lose_queue(old);

	struct fake_request *write = fake_write_block(new, SHARED, 0, 2);

	set_reach(BDEV_AWAITED);
	fake_settle();
	assert_int_equal(write->status, STILL_RUNNING);
	fake_drain(disk);
	assert_int_equal(write->status, INACCESSIBLE);
}

static void a_device_that_is_lost_before_it_is_exported(void **state)
{
	(void)state;
	open_disk();
	set_reach(BDEV_LOST);
	add_namespace(SHARED + 1);
	assert_int_equal(fake_write_block(io, SHARED + 1, 0, 1)->status, INACCESSIBLE);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, setup, fake_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(one_that_waits_in_its_device),
		TEST(one_that_waits_for_a_buffer_or_its_data),
		TEST(one_that_waits_for_a_rate_limit),
		TEST(one_that_is_held_for_an_older_write),
		TEST(a_device_that_is_lost_before_it_is_exported),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
