/* SPDX-License-Identifier: BSD-3-Clause */
/* The guard against old writes does bounded work for many controllers, and still guards. */
#include "nvme/target/core/controller.h"
#include "nvme/target/core/target.h"
#include "tests/unit/support/fake_transport.h"

#define SLOW_NSID 2
#define TICK (TARGET_TICK_MS * MILLISECOND)

static struct fake_queue *connect_path(void)
{
	return fake_io_queue(fake_controller(FAKE_SUBSYSTEM, FAKE_HOST), 1);
}

static struct fake_queue *admin_of(const struct fake_queue *io)
{
	return container_of(io->queue.controller->admin_queue, struct fake_queue, queue);
}

/* So many that the next few changes bring no review. */
static void connect_crowd(void)
{
	const struct target_host *host;

	do
		host = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST)->queue.host;
	while (host->controller_count < 300 || host->changes_since_review);
}

static struct fake_request *write_block(struct fake_queue *io, uint32_t nsid, uint8_t byte)
{
	struct fake_request *write = fake_write_block(io, nsid, 0, byte);

	fake_settle();
	return write;
}

static unsigned count_active(void)
{
	unsigned count = 0;

	list_for_each(struct target_controller, each, &fake.target->watch.active, watch.in_watch)
		count++;
	return count;
}

static void reviews_grow_in_proportion_to_connects(void **state)
{
	(void)state;
	const unsigned total = 1000;
	unsigned reviewed = 0;

	for (unsigned count = 1; count <= total; count++) {
		const struct target_host *host = connect_path()->queue.host;

		if (count % 10 == 0)
			target_tick(fake.target, fake.now += TICK);
		reviewed += host->changes_since_review ? 0 : count;
	}
	assert_in_range(reviewed, total, 40 * total);
}

static void a_tick_looks_only_at_controllers_with_input(void **state)
{
	(void)state;
	struct fake_queue *io = connect_path();

	connect_crowd();
	fake_pass_time(SECOND);
	assert_int_equal(count_active(), 0);
	fake_read_block(io, 1, 0);
	fake_pass_time(TICK);
	assert_int_equal(count_active(), 1);
	fake_pass_time(SECOND);
	assert_int_equal(count_active(), 0);
}

static void a_newcomer_waits_even_before_its_review(void **state)
{
	(void)state;
	struct slow_bdev *slow = fake_add_slow_disk(SLOW_NSID);
	struct fake_queue *old = connect_path();

	write_block(old, SLOW_NSID, 1);
	connect_crowd();
	fake_pass_time(SECOND);

	struct fake_queue *new = connect_path();

	assert_int_equal(new->queue.host->changes_since_review, 1);

	struct fake_request *write = write_block(new, 1, 2);

	fake_pass_time(SECOND);
	assert_int_equal(write->status, STILL_RUNNING);
	slow_bdev_finish(slow, 0);
	fake_settle();
	assert_int_equal(write->status, 0);

	struct fake_request *late = write_block(old, 1, 1);

	assert_int_equal(late->status, STILL_RUNNING);
	fake_pass_time(600 * MILLISECOND);
	assert_int_equal(late->status, 0);
}

static void a_newcomer_without_suspects_waits_for_no_tick(void **state)
{
	(void)state;
	connect_crowd();
	assert_int_equal(write_block(connect_path(), 1, 1)->status, 0);
}

/* Three quarters of this timeout are more than a turn of the timer wheel. */
static void a_resting_controller_falls_overdue_on_time(void **state)
{
	(void)state;
	struct slow_bdev *slow = fake_add_slow_disk(SLOW_NSID);

	connect_crowd();

	struct fake_queue *lost = connect_path(), *other = connect_path();

	assert_int_equal(write_block(other, 1, 1)->status, 0);
	fake_result(admin_of(lost), set_feature_sqe(NVME_FEAT_FID_KATO, 40000));
	fake_pass_time(5 * SECOND);
	write_block(lost, SLOW_NSID, 1);
	fake_pass_time(30 * SECOND + TICK);
	assert_int_equal(write_block(other, 1, 1)->status, 0);
	fake_pass_time(TICK);

	struct fake_request *retry = write_block(other, 1, 2);

	assert_int_equal(retry->status, STILL_RUNNING);
	slow_bdev_finish(slow, 0);
	fake_settle();
	assert_int_equal(retry->status, 0);
}

static void a_controller_may_be_freed_right_after_its_report(void **state)
{
	(void)state;
	struct fake_queue *io = connect_path(), *admin = admin_of(io);

	fake_pass_time(SECOND);
	fake_read_block(io, 1, 0);
	assert_non_null(atomic_load(&fake.target->watch.reported));
	fake_lose_queue(admin);
	fake_settle();
	assert_true(admin->released && io->released);
	assert_null(atomic_load(&fake.target->watch.reported));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TARGET_TEST(reviews_grow_in_proportion_to_connects),
		TARGET_TEST(a_tick_looks_only_at_controllers_with_input),
		TARGET_TEST(a_newcomer_waits_even_before_its_review),
		TARGET_TEST(a_newcomer_without_suspects_waits_for_no_tick),
		TARGET_TEST(a_resting_controller_falls_overdue_on_time),
		TARGET_TEST(a_controller_may_be_freed_right_after_its_report),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
