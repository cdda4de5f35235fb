/* SPDX-License-Identifier: BSD-3-Clause */
/* The target's timers after the daemon itself did not run. */
#include "nvme/support/pause.h"
#include "tests/unit/support/fake_transport.h"

#define TICK (TARGET_TICK_MS * MILLISECOND)

static struct pause_watch watch;

static void tick_after(uint64_t gap)
{
	fake.now += gap;
	pause_watch_check(&watch, fake.now, TICK);
	target_set_unheard_time(fake.target, fake.now - watch.heard_until);
	target_tick(fake.target, fake.now);
	fake_settle();
}

static void the_grace_is_as_long_as_the_pause_within_a_limit(void **state)
{
	(void)state;
	for (uint64_t pause = SECOND; pause < 100 * SECOND; pause *= 3) {
		uint64_t paused_at = fake.now;

		pause_watch_start(&watch, paused_at);
		tick_after(pause);
		for (uint64_t ran = 0; ran < MIN(pause, PAUSE_MAX_GRACE); ran += TICK) {
			assert_int_equal(watch.heard_until, paused_at);
			tick_after(TICK);
		}
		assert_int_equal(watch.heard_until, fake.now);
	}
}

static void pauses_without_end_only_delay_a_timeout(void **state)
{
	(void)state;
	uint64_t started_at = fake.now;

	pause_watch_start(&watch, started_at);
	for (int i = 0; i < 100; i++) {
		tick_after(10 * SECOND);
		assert_true(watch.heard_until <= fake.now - 10 * SECOND);
	}
	assert_true(watch.heard_until > started_at + 300 * SECOND);
}

/* The FIN behind a stray write may be unread, so the pause must not pass the liveness check. */
static void a_pause_does_not_show_that_a_host_is_alive(void **state)
{
	(void)state;
	struct fake_queue *old = fake_io_queue(fake_controller(FAKE_SUBSYSTEM, FAKE_HOST), 1);

	fake_pass_time(SECOND);

	struct fake_queue *new = fake_io_queue(fake_controller(FAKE_SUBSYSTEM, FAKE_HOST), 1);

	fake_write_block(new, 1, 0, 2);
	fake_settle();

	struct fake_request *stray = fake_write_block(old, 1, 0, 1);

	pause_watch_start(&watch, fake.now);
	tick_after(TICK);
	tick_after(SECOND);
	tick_after(TICK);
	assert_int_equal(stray->status, STILL_RUNNING);
	for (int i = 0; i < 10; i++)
		tick_after(TICK);
	assert_int_equal(stray->status, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TARGET_TEST(the_grace_is_as_long_as_the_pause_within_a_limit),
		TARGET_TEST(pauses_without_end_only_delay_a_timeout),
		TARGET_TEST(a_pause_does_not_show_that_a_host_is_alive),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
