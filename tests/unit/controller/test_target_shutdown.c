/* SPDX-License-Identifier: BSD-3-Clause */
/* What a controller's shutdown waits for, and what it does not. */
#include "nvme/target/fabrics/shutdown.h"
#include "tests/unit/support/fake_commands.h"

#define FIRST_DISK 2
#define SECOND_DISK 9
#define READY 1
#define FATAL (1 << NVME_CSTS_CFS_SHIFT)
#define SHUTTING_DOWN (NVME_CSTS_SHST_OCCUR << NVME_CSTS_SHST_SHIFT)
#define SHUT_DOWN (NVME_CSTS_SHST_CMPLT << NVME_CSTS_SHST_SHIFT)

static struct slow_bdev *first, *second;
static struct fake_queue *admin, *io;

static int setup(void **state)
{
	fake_setup(state);
	first = fake_add_slow_disk(FIRST_DISK);
	second = fake_add_slow_disk(SECOND_DISK);
	admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	io = fake_io_queue(admin, 1);
	return 0;
}

static int teardown(void **state)
{
	fake_drain(first);
	fake_drain(second);
	assert_false(shutdown_is_flushing(fake.target));
	return fake_teardown(state);
}

static void write_to(struct fake_queue *queue, uint32_t nsid)
{
	struct fake_request *write = fake_write_block(queue, nsid, 0, 1);

	slow_bdev_finish(nsid == FIRST_DISK ? first : second, 0);
	assert_int_equal(write->status, 0);
}

static void shut_down(struct fake_queue *controller)
{
	fake_set_cc(controller, FAKE_CC_SHUTDOWN);
	fake_settle();
	assert_int_not_equal(fake_csts(controller) & (SHUTTING_DOWN | SHUT_DOWN), 0);
	fake_settle();
}

static void finish(struct slow_bdev *slow, enum bdev_operation operation, nvme_status_t status)
{
	assert_int_equal(slow_bdev_oldest(slow)->operation, operation);
	slow_bdev_finish(slow, status);
	fake_settle();
}

static void it_waits_for_writes_and_then_flushes(void **state)
{
	(void)state;
	write_to(io, SECOND_DISK);
	fake_write_block(io, FIRST_DISK, 0, 1);
	shut_down(admin);
	assert_int_equal(first->waiting_count + second->waiting_count, 1);
	finish(first, BDEV_WRITE, 0);
	finish(second, BDEV_FLUSH, 0); /* which does not wait for the other's */
	assert_int_equal(fake_csts(admin), READY | SHUTTING_DOWN);
	finish(first, BDEV_FLUSH, 0);
	assert_int_equal(fake_csts(admin), READY | SHUT_DOWN);
	assert_int_equal(fake_status(admin, SQE(.opcode = nvme_admin_keep_alive), 0),
			 GENERIC_ERROR(NVME_SC_CMD_SEQ_ERROR));
	fake_set_cc(admin, FAKE_CC_SHUTDOWN & ~1);
	assert_int_equal(fake_csts(admin), 0);
	fake_set_cc(admin, FAKE_CC_ENABLE);
	assert_int_equal(fake_write_block(fake_io_queue(admin, 1), 1, 0, 1)->status, 0);
}

static void it_never_completes_after_a_failed_flush(void **state)
{
	(void)state;
	write_to(io, FIRST_DISK);
	shut_down(admin);
	finish(first, BDEV_FLUSH, NVME_SC_INTERNAL);
	finish(second, BDEV_FLUSH, 0);
	assert_int_equal(fake_csts(admin), READY | FATAL | SHUTTING_DOWN);
	fake_set_cc(admin, 0);
	assert_int_equal(fake_csts(admin), 0);
}

static void a_hung_device_does_not_hold_up_a_host_that_only_read_it(void **state)
{
	(void)state;
	write_to(fake_io_queue(fake_controller(FAKE_SUBSYSTEM, FAKE_OTHER_HOST), 1), FIRST_DISK);
	write_to(io, SECOND_DISK);
	fake_submit(io, block_sqe(nvme_cmd_read, FIRST_DISK, 0, 1), NULL, FAKE_BLOCK_SIZE);
	shut_down(admin);
	assert_int_equal(fake_csts(admin), READY | SHUTTING_DOWN);
	finish(second, BDEV_FLUSH, 0);
	assert_int_equal(fake_csts(admin), READY | SHUT_DOWN);
	assert_int_equal(first->waiting_count, 2);
}

static void it_covers_the_writes_of_the_hosts_other_path(void **state)
{
	(void)state;
	struct fake_queue *other = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);

	write_to(io, FIRST_DISK);
	shut_down(other);
	assert_int_equal(fake_csts(other), READY | SHUTTING_DOWN);
	finish(first, BDEV_FLUSH, 0);
	assert_int_equal(fake_csts(other), READY | SHUT_DOWN);
}

static void it_covers_the_writes_of_a_controller_that_was_lost(void **state)
{
	(void)state;
	write_to(io, FIRST_DISK);
	fake_lose_queue(admin);
	fake_settle();
	admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	shut_down(admin);
	finish(second, BDEV_FLUSH, 0);
	assert_int_equal(fake_csts(admin), READY | SHUTTING_DOWN);
	finish(first, BDEV_FLUSH, 0);
	assert_int_equal(fake_csts(admin), READY | SHUT_DOWN);
}

static void it_covers_the_writes_of_another_path_that_was_lost(void **state)
{
	(void)state;
	const struct target_address first_path = fake.peer;

	fake.peer = fake_address("192.0.2.101", 50000);

	struct fake_queue *other = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *other_io = fake_io_queue(other, 1);

	shut_down(admin);
	fake_drain(first);
	fake_drain(second);
	assert_int_equal(fake_csts(admin), READY | SHUT_DOWN);
	fake_lose_queue(admin);
	fake_settle();
	write_to(other_io, FIRST_DISK);
	fake_lose_queue(other);
	fake_settle();
	fake.peer = first_path;
	admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	shut_down(admin);
	assert_int_equal(fake_csts(admin), READY | SHUTTING_DOWN);
}

static void the_next_shutdown_covers_what_a_failed_one_left(void **state)
{
	(void)state;
	write_to(io, FIRST_DISK);
	shut_down(admin);
	finish(first, BDEV_FLUSH, NVME_SC_INTERNAL);
	finish(second, BDEV_FLUSH, 0);
	fake_lose_queue(admin);
	fake_settle();
	admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	shut_down(admin);
	assert_int_equal(fake_csts(admin), READY | SHUTTING_DOWN);
	finish(first, BDEV_FLUSH, NVME_SC_INTERNAL);
	assert_int_equal(fake_csts(admin), READY | FATAL | SHUTTING_DOWN);
}

static void note_removed(struct target_removal *removal)
{
	(void)removal;
}

static void removing_the_namespace_does_not_complete_it(void **state)
{
	(void)state;
	static struct target_removal removal = {.done = note_removed};
	struct error error;

	write_to(io, FIRST_DISK);
	shut_down(admin);
	finish(second, BDEV_FLUSH, 0);
	assert_int_equal(
		target_subsystem_remove_namespace(fake.subsystem, FIRST_DISK, &removal, &error), 0);
	fake_settle();
	assert_int_equal(fake_csts(admin), READY | SHUTTING_DOWN);
	finish(first, BDEV_FLUSH, NVME_SC_INTERNAL);
	assert_int_equal(fake_csts(admin), READY | FATAL | SHUTTING_DOWN);
}

static void a_flush_that_began_earlier_does_not_count(void **state)
{
	(void)state;
	struct fake_request *write = fake_write_block(io, FIRST_DISK, 0, 1);

	shut_down(fake_controller(FAKE_SUBSYSTEM, FAKE_OTHER_HOST));
	finish(first, BDEV_WRITE, 0);
	assert_int_equal(write->status, 0);
	shut_down(admin);
	assert_int_equal(first->waiting_count, 1);
	finish(first, BDEV_FLUSH, 0);
	assert_int_equal(fake_csts(admin), READY | SHUTTING_DOWN);
	finish(first, BDEV_FLUSH, 0);
	assert_int_equal(fake_csts(admin), READY | SHUT_DOWN);
}

static void a_host_that_gives_up_on_a_hung_write_has_the_rest_flushed(void **state)
{
	(void)state;
	write_to(io, SECOND_DISK);
	fake_write_block(io, FIRST_DISK, 0, 1);
	shut_down(admin);
	fake_lose_queue(admin);
	fake_settle();
	assert_true(admin->released && shutdown_is_flushing(fake.target));
	finish(second, BDEV_FLUSH, 0);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(it_waits_for_writes_and_then_flushes),
		TEST(it_never_completes_after_a_failed_flush),
		TEST(a_hung_device_does_not_hold_up_a_host_that_only_read_it),
		TEST(it_covers_the_writes_of_the_hosts_other_path),
		TEST(it_covers_the_writes_of_a_controller_that_was_lost),
		TEST(it_covers_the_writes_of_another_path_that_was_lost),
		TEST(the_next_shutdown_covers_what_a_failed_one_left),
		TEST(removing_the_namespace_does_not_complete_it),
		TEST(a_flush_that_began_earlier_does_not_count),
		TEST(a_host_that_gives_up_on_a_hung_write_has_the_rest_flushed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
