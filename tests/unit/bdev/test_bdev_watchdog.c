/* SPDX-License-Identifier: BSD-3-Clause */
/* Giving up on a base that hangs: what becomes of each sort of buffer, and of the base. */
#include "nvme/bdev/core/child.h"
#include "nvme/bdev/core/watchdog.h"
#include "nvme/bdev/memory/memory.h"
#include "nvme/bdev/upgrade.h"
#include "nvme/support/buffer_pool.h"
#include "nvme/support/clock.h"
#include "tests/unit/support/bdev_rig.h"
#include "tests/unit/support/slow_bdev.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define BLOCK (4 * KIB)
#define TIMEOUT SECOND
#define STEP (50 * MILLISECOND)
#define POOL_SIZE (4 * MIB)
#define MANY 3000 /* more than a watchdog has children */

static struct bdev_rig *rig;
static struct slow_bdev *slow;
static struct bdev_watchdog *watchdog;
static struct buffer_pool pool; /* the hosts' */
static uint64_t alarm_at;
static unsigned overdue_count;
static struct rig_io ios[MANY];

static void *keep_buffer(struct bdev_worker *worker, const void *address)
{
	void *buffer = buffer_pool_find(&pool, address);

	(void)worker;
	buffer_pool_ref(&pool, buffer);
	return buffer;
}

static void put_buffer(struct bdev_worker *worker, void *buffer)
{
	(void)worker;
	buffer_pool_put(&pool, buffer);
}

static void set_alarm(struct bdev_worker *worker, uint64_t deadline)
{
	(void)worker;
	alarm_at = deadline;
}

static void count_overdue(void *owner)
{
	++*(unsigned *)owner;
}

static int set_up(void **state)
{
	static struct bdev_worker worker = {NULL, POOL_SIZE, keep_buffer, put_buffer, set_alarm};
	const struct bdev_options options = {
		.name = "Slow", .block_size = BLOCK, .block_count = 4 * MIB / BLOCK};

	bdev_rig_setup(state);
	rig = *state;
	worker.buffers = rig->region;
	rig->thread->worker = &worker;
	assert_int_equal(buffer_pool_init(&pool, rig->region, POOL_SIZE), 0);
	slow = slow_bdev_wrap(bdev_open_ram(rig->set, &options, &rig->error));
	slow->bdev.retention = BDEV_KEEPS_DATA;
	bdev_rig_add(rig, &slow->bdev);
	overdue_count = 0;
	watchdog = bdev_watchdog_create(rig->set, &slow->bdev, TIMEOUT, count_overdue,
					&overdue_count, &rig->error);
	assert_non_null(watchdog);
	return 0;
}

static int tear_down(void **state)
{
	buffer_pool_destroy(&pool);
	return bdev_rig_teardown(state);
}

static void poll_once(void)
{
	bdev_thread_poll(rig->thread, rig->now);
}

static void submit(struct rig_io *tracked, enum bdev_operation operation, void *buffer, size_t size)
{
	bdev_rig_submit(rig, watchdog->entry, tracked,
			(struct bdev_io){operation, .block_count = size / BLOCK, .buffer = buffer});
}

static void give_up(void)
{
	bdev_watchdog_give_up(watchdog);
	poll_once();
}

static void expect_end(const struct rig_io *tracked, nvme_status_t status)
{
	assert_int_equal(tracked->completions, 1);
	assert_int_equal(tracked->io.status, status);
}

static void thaw(void)
{
	while (slow->waiting_count)
		slow_bdev_finish(slow, NVME_SC_SUCCESS);
	poll_once();
	poll_once();
}

static void expect_stored(uint64_t count, uint64_t seed)
{
	bdev_rig_expect(rig, slow->ram, 0, count, seed);
}

static void only_old_io_is_overdue_and_the_worker_may_sleep(void **state)
{
	(void)state;
	for (unsigned i = 0; i < 100; i++, rig->now += STEP) {
		submit(&ios[i], BDEV_READ, rig->region, BLOCK);
		poll_once();
		if (slow->waiting_count == TIMEOUT / STEP - 1)
			slow_bdev_finish(slow, NVME_SC_SUCCESS);
	}
	thaw();
	assert_int_equal(overdue_count, 0);

	uint64_t began = rig->now;

	submit(ios, BDEV_FLUSH, NULL, 0);
	for (poll_once(); !overdue_count; poll_once()) {
		assert_false(bdev_thread_needs_polling(rig->thread));
		assert_true(alarm_at > rig->now);
		rig->now = alarm_at;
	}
	assert_in_range(rig->now - began, TIMEOUT, TIMEOUT + 250 * MILLISECOND);
	thaw();
	expect_end(ios, NVME_SC_SUCCESS);
	assert_true(list_is_empty(&rig->thread->channels));
}

static void time_in_which_the_daemon_was_stopped_does_not_count(void **state)
{
	(void)state;
	submit(ios, BDEV_FLUSH, NULL, 0);
	poll_once();
	rig->now += 100 * TIMEOUT;
	poll_once();
	assert_int_equal(overdue_count, 0);
}

static void a_hosts_buffers_are_not_copied_and_stay_out_of_the_pool(void **state)
{
	uint8_t *written = buffer_pool_get(&pool, 4 * BLOCK), *read = buffer_pool_get(&pool, MIB);

	(void)state;
	pattern_fill(written + BLOCK, BLOCK, 7);
	submit(&ios[0], BDEV_WRITE, written + BLOCK, BLOCK);
	submit(&ios[1], BDEV_READ, read + 77 * BLOCK, BLOCK);
	assert_ptr_equal(slow_bdev_oldest(slow)->buffer, written + BLOCK);
	give_up();
	expect_end(&ios[0], BDEV_SC_GIVEN_UP);
	expect_end(&ios[1], BDEV_SC_BUFFER_LOST);
	buffer_pool_put(&pool, written);
	buffer_pool_put(&pool, read);
	assert_int_equal(buffer_pool_bytes_in_use(&pool), MIB + 4 * BLOCK);
	assert_int_not_equal(bdev_io_recheck(slow_bdev_oldest(slow)), NVME_SC_SUCCESS);
	thaw();
	assert_int_equal(buffer_pool_bytes_in_use(&pool), 0);
	assert_int_equal(ios[0].completions + ios[1].completions, 2);
	expect_stored(1, 7);
}

static void other_buffers_are_copied_and_so_can_be_used_again(void **state)
{
	uint8_t *buffer = rig->region + POOL_SIZE, *other = buffer + MIB;

	(void)state;
	pattern_fill(buffer, MIB, 1);
	submit(ios, BDEV_WRITE, buffer, MIB);
	thaw();
	submit(ios, BDEV_READ, other, MIB);
	thaw();
	expect_end(ios, NVME_SC_SUCCESS);
	assert_memory_equal(buffer, other, MIB);

	pattern_fill(buffer, 256 * KIB, 2);
	submit(&ios[0], BDEV_WRITE, buffer, 256 * KIB);
	submit(&ios[1], BDEV_READ, other, MIB);
	give_up();
	expect_end(&ios[0], BDEV_SC_GIVEN_UP);
	expect_end(&ios[1], BDEV_SC_GIVEN_UP);
	pattern_fill(buffer, MIB, 3);
	pattern_fill(other, MIB, 3);
	thaw();
	assert_memory_equal(buffer, other, MIB);
	bdev_rig_submit(rig, slow->ram, ios, (struct bdev_io){.block_count = 1, .buffer = other});
	pattern_fill(buffer, BLOCK, 2);
	assert_memory_equal(buffer, other, BLOCK);
}

static void a_buffer_of_the_callers_own_is_lost_and_not_given_out(void **state)
{
	uint8_t *buffer = bdev_dma_alloc(rig->set, MIB, &rig->error);

	(void)state;
	bdev_rig_submit(rig, slow->ram, ios,
			(struct bdev_io){.block_count = 1, .buffer = buffer + BLOCK});
	ios->completions = 0;
	bdev_watchdog_submit_own(watchdog, rig->thread, &ios->io);
	assert_ptr_equal(slow_bdev_oldest(slow)->buffer, buffer + BLOCK);
	give_up();
	expect_end(ios, BDEV_SC_BUFFER_LOST);
	bdev_dma_free(rig->set, buffer);
	assert_ptr_not_equal(bdev_dma_alloc(rig->set, MIB, &rig->error), buffer);
	thaw();
	assert_ptr_equal(bdev_dma_alloc(rig->set, MIB, &rig->error), buffer);
}

static void a_forced_copy_does_not_see_later_changes(void **state)
{
	uint8_t *buffer = buffer_pool_get(&pool, BLOCK);

	(void)state;
	bdev_rig_submit(rig, slow->ram, ios,
			(struct bdev_io){BDEV_WRITE, .block_count = 1, .buffer = buffer});
	pattern_fill(buffer, BLOCK, 4);
	bdev_watchdog_submit_copy(watchdog, rig->thread, &ios->io);
	give_up();
	pattern_fill(buffer, BLOCK, 5);
	thaw();
	expect_stored(1, 4);
}

static struct bdev_stack upper;

/* As encryption does. */
static void write_from_a_child(struct bdev_thread *thread, struct bdev_io *io)
{
	struct bdev_child *child = bdev_child_take(&upper, thread, io, BLOCK);

	pattern_fill(child->own_buffer, BLOCK, io->first_block);
	child->io.first_block = 0;
	bdev_child_submit(child, watchdog->entry);
	if (slow->waiting_count == 1 && !slow_bdev_oldest(slow)->recheck(slow_bdev_oldest(slow)))
		assert_ptr_equal(slow_bdev_oldest(slow)->buffer, child->own_buffer);
}

static void a_childs_buffer_is_not_copied_and_not_given_to_another(void **state)
{
	struct bdev device = {.submit = write_from_a_child, .block_size = BLOCK};
	struct bdev *base = &slow->bdev;

	(void)state;
	upper = (struct bdev_stack){"bdev", "Upper", .child_count = 4};
	assert_int_equal(bdev_stack_init(&upper, rig->set, &base, 1, &rig->error), 0);
	for (unsigned seed = 1; seed < 3; seed++) {
		bdev_rig_submit(
			rig, &device, ios,
			(struct bdev_io){BDEV_WRITE, .first_block = seed, .block_count = 1});
		give_up();
		expect_end(ios, BDEV_SC_GIVEN_UP);
	}
	assert_int_equal(rig->thread->buffers[BDEV_BUFFER_4K].free_count, BDEV_MAX_BUFFERS - 1);
	thaw();
	assert_int_equal(rig->thread->buffers[BDEV_BUFFER_4K].free_count, BDEV_MAX_BUFFERS);
	expect_stored(1, 1);
	bdev_stack_destroy(&upper);
}

static void io_that_waits_for_a_child_ends_too(void **state)
{
	(void)state;
	for (unsigned i = 0; i < MANY; i++)
		submit(&ios[i], BDEV_FLUSH, NULL, 0);
	assert_in_range(slow->waiting_count, 1, MANY - 1);
	give_up();
	for (unsigned i = 0; i < MANY; i++)
		expect_end(&ios[i], BDEV_SC_GIVEN_UP);
	poll_once();
	assert_true(list_is_empty(&rig->thread->channels));
}

static void the_base_is_nobodys_until_its_io_has_ended(void **state)
{
	(void)state;
	submit(ios, BDEV_FLUSH, NULL, 0);
	give_up();
	assert_false(bdev_watchdog_resume(watchdog));
	assert_int_equal(bdev_check_unclaimed(&slow->bdev, &rig->error), -EBUSY);
	bdev_rig_expect_error(rig, -EBUSY, "bdev Slow still has the I/O that hung");
	assert_int_equal(bdev_set_describe(rig->set, NULL, &rig->error), -EBUSY);
	thaw();
	assert_true(bdev_watchdog_resume(watchdog));

	submit(ios, BDEV_FLUSH, NULL, 0);
	assert_int_equal(slow->waiting_count, 1);
	give_up();
	bdev_watchdog_destroy(watchdog);
	assert_int_equal(bdev_check_not_hung(&slow->bdev, &rig->error), -EBUSY);
	thaw();
	assert_int_equal(bdev_check_unclaimed(&slow->bdev, &rig->error), 0);
}

static void the_loss_of_a_buffer_outranks_other_failures(void **state)
{
	struct bdev_io io = {0};

	(void)state;
	bdev_io_fail(&io, NVME_SC_LBA_RANGE);
	bdev_io_fail(&io, NVME_SC_INTERNAL);
	assert_int_equal(io.status, NVME_SC_LBA_RANGE);
	bdev_io_fail(&io, BDEV_SC_BUFFER_LOST);
	bdev_io_fail(&io, NVME_SC_INTERNAL);
	assert_int_equal(io.status, BDEV_SC_BUFFER_LOST);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(only_old_io_is_overdue_and_the_worker_may_sleep),
		TEST(time_in_which_the_daemon_was_stopped_does_not_count),
		TEST(a_hosts_buffers_are_not_copied_and_stay_out_of_the_pool),
		TEST(other_buffers_are_copied_and_so_can_be_used_again),
		TEST(a_buffer_of_the_callers_own_is_lost_and_not_given_out),
		TEST(a_forced_copy_does_not_see_later_changes),
		TEST(a_childs_buffer_is_not_copied_and_not_given_to_another),
		TEST(io_that_waits_for_a_child_ends_too),
		TEST(the_base_is_nobodys_until_its_io_has_ended),
		cmocka_unit_test(the_loss_of_a_buffer_outranks_other_failures),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
