/* SPDX-License-Identifier: BSD-3-Clause */
/* The event loop's timers. */
#include "daemon/worker/loop.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#define TIMERS 200

static struct loop loop;
static struct loop_timer timers[TIMERS];
static uint64_t expected[TIMERS]; /* each timer's deadline */
static unsigned fired, seed = 1;

static void stop(struct loop_task *task)
{
	(void)task;
	loop_stop(&loop);
}

static void run_one_pass(void)
{
	static struct loop_task stopper;

	loop_task_init(&stopper, stop);
	loop_task_schedule(&loop, &stopper);
	loop_run(&loop);
}

/* A deadline is long past or far ahead, so that the clock does not matter. */
static bool is_past(uint64_t deadline)
{
	return deadline < MILLISECOND;
}

static void change_any(bool may_be_past)
{
	unsigned index = rand_r(&seed) % TIMERS, choice = rand_r(&seed) % (may_be_past ? 4 : 3);
	uint64_t offset = rand_r(&seed) % 1000;

	expected[index] = choice < 2 ? NEVER : choice == 2 ? NEVER / 2 + offset : offset;
	if (choice)
		loop_timer_set(&loop, &timers[index], expected[index]);
	else
		loop_timer_cancel(&timers[index]);
}

static void check_and_meddle(struct loop_timer *timer)
{
	assert_true(is_past(expected[timer - timers]));
	expected[timer - timers] = NEVER;
	fired++;
	change_any(false);
}

static void a_timer_fires_once_however_it_and_others_were_moved(void **state)
{
	(void)state;
	for (unsigned i = 0; i < TIMERS; i++) {
		loop_timer_init(&timers[i], check_and_meddle);
		expected[i] = NEVER;
	}
	for (unsigned round = 0; round < 1000; round++) {
		for (unsigned changes = round % 100; changes; changes--)
			change_any(true);
		run_one_pass();
		for (unsigned i = 0; i < TIMERS; i++) {
			assert_false(is_past(expected[i]));
			assert_int_equal(timers[i].deadline, expected[i]);
			assert_true(loop.next_timer_scan <= expected[i]);
		}
	}
	assert_true(fired > 1000);
}

static void count_and_rearm(struct loop_timer *timer)
{
	fired++;
	loop_timer_set(&loop, timer, 0);
}

/* The idle timers are on pages that fault, all but the earliest. */
static void a_busy_timer_fires_once_a_pass_and_touches_no_idle_one(void **state)
{
	const size_t count = 5000, page = getpagesize();
	const size_t size = align_up(count * sizeof(struct loop_timer), page);
	struct loop_timer *idle =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct loop_timer *earliest = &timers[0], *busy = &timers[1];

	(void)state;
	assert_true(idle != MAP_FAILED);
	loop_timer_init(earliest, count_and_rearm);
	loop_timer_set(&loop, earliest, NEVER / 2);
	for (size_t i = 0; i < count; i++) {
		loop_timer_init(&idle[i], count_and_rearm);
		loop_timer_set(&loop, &idle[i], NEVER / 2 + 1 + i);
	}
	loop_timer_init(busy, count_and_rearm);
	loop_timer_set(&loop, busy, 0);
	assert_int_equal(mprotect(idle, size, PROT_NONE), 0);
	for (unsigned pass = 1; pass <= 100; pass++) {
		run_one_pass();
		assert_int_equal(fired, pass);
	}
	munmap(idle, size);
}

static int set_up(void **state)
{
	struct error error;

	(void)state;
	fired = 0;
	return loop_init(&loop, 0, &error);
}

static int tear_down(void **state)
{
	(void)state;
	loop_destroy(&loop);
	return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_timer_fires_once_however_it_and_others_were_moved),
		TEST(a_busy_timer_fires_once_a_pass_and_touches_no_idle_one),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
