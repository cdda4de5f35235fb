/* SPDX-License-Identifier: BSD-3-Clause */
/* The engine against itself on a simulated link. Times here are simulated, and the same each run.
 */
#include "tests/unit/support/tcp_link.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define DEFAULT_SEEDS 400
#define RUNS 8 /* of each test of efficiency */

static struct tcp_link_plan clean_plan(void)
{
	return (struct tcp_link_plan){
		.bytes = {4 * MIB, 0},
		.sack = true,
		.timestamps = true,
		.super_frames = true,
		.scale = 7,
		.mss = 1460,
		.buffer_size = MIB,
		.delay = 25 * MICROSECOND,
		.byte_time = 1,
	};
}

/* As often none as some. */
static unsigned some_chance(uint64_t *random, unsigned most)
{
	return tcp_link_random(random, 2) ? 1 + tcp_link_random(random, most) : 0;
}

static struct tcp_link_plan random_plan(uint64_t seed)
{
	static const uint32_t sizes[] = {88, 536, 1220, 1460, 1460, 8960};
	struct tcp_link_plan plan = {.seed = seed};
	uint64_t random = ~seed;

	plan.ipv6 = tcp_link_random(&random, 2);
	plan.sack = tcp_link_random(&random, 4);
	plan.timestamps = tcp_link_random(&random, 4);
	plan.super_frames = tcp_link_random(&random, 2);
	plan.trickles = tcp_link_random(&random, 2);
	plan.vlan_count = tcp_link_random(&random, 3);
	plan.scale = tcp_link_random(&random, 12);
	plan.mss = sizes[tcp_link_random(&random, ARRAY_SIZE(sizes))];
	plan.buffer_size = 4 * KIB << tcp_link_random(&random, 8);
	for (unsigned i = 0; i < 2; i++)
		plan.bytes[i] = tcp_link_random(&random, 600 * MIN(plan.mss, 2000));
	plan.delay = 5 * MICROSECOND << tcp_link_random(&random, 13);
	plan.byte_time = tcp_link_random(&random, 4);
	plan.reorder_delay = 4 * plan.delay + some_chance(&random, 3 * MILLISECOND);
	plan.loss = some_chance(&random, 100);
	plan.duplication = some_chance(&random, 100);
	plan.reordering = some_chance(&random, 300);
	plan.corruption = some_chance(&random, 30);
	plan.keep_whole = some_chance(&random, 1000);
	plan.pausing = some_chance(&random, 50);
	plan.stalling = some_chance(&random, 50);
	plan.moving = some_chance(&random, 30);
	plan.control = tcp_link_random(&random, CONGESTION_BBR + 1);
	plan.ecn = plan.control == CONGESTION_DCTCP || tcp_link_random(&random, 2);
	plan.mark_queueing = some_chance(&random, 20 * MICROSECOND);
	plan.rto_min_us = some_chance(&random, 20000);
	return plan;
}

/* NVMFX_ENGINE_SEEDS asks for a longer run. */
static void streams_arrive_whole_whatever_the_link_does(void **state)
{
	const char *wanted = getenv("NVMFX_ENGINE_SEEDS");
	uint64_t seeds = MAX(wanted ? strtoull(wanted, NULL, 10) : 0, DEFAULT_SEEDS);
	uint64_t zero_windows = 0, moves = 0, bad_checksums = 0, timeouts = 0, out_of_order = 0;
	uint64_t ecn_reductions = 0;

	(void)state;
	for (uint64_t seed = 0; seed < seeds; seed++) {
		struct tcp_link_plan plan = random_plan(seed);
		struct tcp_link_result result = tcp_link_transfer(&plan);

		zero_windows += result.zero_windows;
		moves += result.moves;
		ecn_reductions += counter_read(&result.counters.ecn_reductions);
		bad_checksums += counter_read(&result.counters.bad_checksums);
		timeouts += counter_read(&result.counters.timeouts);
		out_of_order += counter_read(&result.counters.out_of_order);
	}
	/* The hazards did occur. */
	assert_true(zero_windows > 100 && moves > 100 && bad_checksums > 100);
	assert_true(timeouts > 100 && out_of_order > 100 && ecn_reductions > 100);
}

struct totals {
	uint64_t mean_duration, mean_queueing;
	uint64_t dropped, resent; /* in bytes */
	uint64_t timeouts, bare_acks;
};

static struct totals run(struct tcp_link_plan plan)
{
	struct totals totals = {0};

	for (plan.seed = 0; plan.seed < RUNS; plan.seed++) {
		struct tcp_link_result result = tcp_link_transfer(&plan);

		totals.mean_duration += result.duration / RUNS;
		totals.mean_queueing += result.total_queueing / result.frames / RUNS;
		totals.dropped += result.payload_dropped;
		totals.resent += result.payload_sent - plan.bytes[0] - plan.bytes[1];
		totals.timeouts += counter_read(&result.counters.timeouts);
		totals.bare_acks += result.bare_acks;
	}
	return totals;
}

static void a_clean_link_is_kept_full(void **state)
{
	struct tcp_link_plan plan = clean_plan();
	struct totals totals = run(plan);

	(void)state;
	assert_int_equal(totals.resent, 0);
	assert_in_range(totals.mean_duration, 0, plan.bytes[0] * plan.byte_time * 12 / 10);
}

static void acknowledgements_ride_on_responses(void **state)
{
	struct tcp_link_plan plan = clean_plan();

	(void)state;
	plan.round_size = 4096;
	plan.bytes[0] = plan.bytes[1] = 200 * plan.round_size;
	plan.byte_time = 0;

	struct totals totals = run(plan);

	assert_in_range(totals.bare_acks, 0, 3 * RUNS);
	assert_in_range(totals.mean_duration, 0, 200 * 2 * plan.delay);
}

static void sack_resends_only_what_was_lost(void **state)
{
	struct tcp_link_plan plan = clean_plan();

	(void)state;
	plan.loss = 20;

	struct totals totals = run(plan);

	assert_int_equal(totals.timeouts, 0);
	assert_in_range(totals.resent, totals.dropped, totals.dropped * 11 / 10);
	assert_in_range(totals.mean_duration, 0, 40 * MILLISECOND);
}

static void lost_tails_cost_no_timeout(void **state)
{
	struct tcp_link_plan plan = clean_plan();

	(void)state;
	plan.round_size = 100;
	plan.bytes[0] = plan.bytes[1] = 1000 * plan.round_size;
	plan.loss = 20;

	struct totals totals = run(plan);

	assert_int_equal(totals.timeouts, 0);
	assert_true(totals.dropped > 0);
	assert_in_range(totals.mean_duration, 0, 250 * MILLISECOND);
}

static void newreno_repairs_most_losses_without_a_timeout(void **state)
{
	struct tcp_link_plan plan = clean_plan();

	(void)state;
	plan.sack = false;
	plan.loss = 20;

	struct totals totals = run(plan);

	assert_in_range(totals.timeouts, 0, totals.dropped / plan.mss / 10);
	assert_in_range(totals.resent, totals.dropped, totals.dropped * 2);
}

static void a_long_path_with_a_short_queue_is_used_well(void **state)
{
	struct tcp_link_plan plan = clean_plan();

	(void)state;
	plan.bytes[0] = 8 * MIB;
	plan.delay = 2 * MILLISECOND;
	plan.byte_time = 20;
	plan.max_queueing = 2 * MILLISECOND;

	struct totals totals = run(plan);

	assert_int_equal(totals.timeouts, 0);
	assert_true(totals.dropped > 0);
	assert_in_range(totals.resent, totals.dropped, totals.dropped * 15 / 10);
	assert_in_range(totals.mean_duration, 0, plan.bytes[0] * plan.byte_time * 14 / 10);
}

/* A round trip holds 53 frames. The queue marks from 12 on, and has room for 400. */
static struct tcp_link_plan marking_plan(enum congestion_control control)
{
	struct tcp_link_plan plan = clean_plan();

	plan.bytes[0] = 16 * MIB;
	plan.delay = 40 * MICROSECOND;
	plan.mark_queueing = 18 * MICROSECOND;
	plan.max_queueing = 600 * MICROSECOND;
	plan.control = control;
	plan.ecn = true;
	return plan;
}

static void marks_take_the_place_of_losses(void **state)
{
	(void)state;
	for (enum congestion_control control = 0; control <= CONGESTION_RENO; control++) {
		struct tcp_link_plan plan = marking_plan(control);
		struct totals totals = run(plan);

		assert_int_equal(totals.dropped + totals.resent, 0);
		assert_in_range(totals.mean_duration, 0, plan.bytes[0] * plan.byte_time * 16 / 10);
		plan.ecn = false;
		assert_true(run(plan).dropped > 0);
	}
}

static void dctcp_fills_the_link_and_keeps_the_queue_at_its_threshold(void **state)
{
	struct tcp_link_plan plan = marking_plan(CONGESTION_DCTCP);
	struct totals totals = run(plan);

	(void)state;
	assert_int_equal(totals.dropped + totals.resent, 0);
	assert_in_range(totals.mean_queueing, 0, plan.mark_queueing * 3 / 2);
	assert_in_range(totals.mean_duration, 0, plan.bytes[0] * plan.byte_time * 12 / 10);
	assert_true(totals.mean_duration < run(marking_plan(CONGESTION_RENO)).mean_duration);
}

/* A round trip holds 200 frames. */
static struct tcp_link_plan long_bbr_plan(void)
{
	struct tcp_link_plan plan = clean_plan();

	plan.bytes[0] = 32 * MIB;
	plan.buffer_size = 4 * MIB;
	plan.delay = 3 * MILLISECOND / 2;
	plan.byte_time = 10;
	plan.control = CONGESTION_BBR;
	return plan;
}

static void bbr_fills_the_link_and_leaves_a_deep_queue_empty(void **state)
{
	struct tcp_link_plan plan = long_bbr_plan();
	struct totals totals = run(plan);

	(void)state;
	assert_int_equal(totals.resent, 0);
	assert_in_range(totals.mean_duration, 0, plan.bytes[0] * plan.byte_time * 115 / 100);
	assert_in_range(totals.mean_queueing, 0, 2 * plan.delay / 3);
	plan.control = CONGESTION_CUBIC;
	assert_true(run(plan).mean_queueing > 4 * plan.delay);
}

static void bbr_is_slowed_by_neither_random_loss_nor_marks(void **state)
{
	struct tcp_link_plan plan = long_bbr_plan();

	(void)state;
	plan.bytes[0] = 16 * MIB;
	plan.loss = 10;
	plan.ecn = true;
	plan.mark_queueing = 1;
	assert_in_range(run(plan).mean_duration, 0, plan.bytes[0] * plan.byte_time * 14 / 10);
}

/* The transfer takes over 20 s, and the least round trip is trusted for only 10. */
static void bbr_comes_back_from_probing_the_round_trip(void **state)
{
	struct tcp_link_plan plan = long_bbr_plan();

	(void)state;
	plan.bytes[0] = 20 * MIB;
	plan.delay = 50 * MILLISECOND;
	plan.byte_time = 1000;
	assert_in_range(run(plan).mean_duration, 0, plan.bytes[0] * plan.byte_time * 115 / 100);
}

static void bbr_keeps_its_pace_over_idle_times(void **state)
{
	struct tcp_link_plan plan = long_bbr_plan();

	(void)state;
	plan.round_size = 128 * KIB;
	plan.bytes[0] = plan.bytes[1] = 100 * plan.round_size;
	assert_in_range(run(plan).mean_duration, 0,
			200 * (plan.delay + plan.round_size * plan.byte_time) * 12 / 10);
}

/* At a 200th of the link's speed, each burst is acknowledged before the next one leaves. */
static void bbr_speeds_up_again_once_congestion_is_over(void **state)
{
	struct tcp_link_plan plan = clean_plan();

	(void)state;
	plan.bytes[0] = 8 * MIB;
	plan.control = CONGESTION_BBR;
	plan.slow_time = 200 * MILLISECOND;
	plan.slow_byte_time = 200 * plan.byte_time;
	for (plan.delay = 4 * MICROSECOND; plan.delay < MILLISECOND; plan.delay *= 5) {
		uint64_t at_full_speed = plan.bytes[0] * plan.byte_time,
			 round_trip = 2 * plan.delay;

		assert_in_range(run(plan).mean_duration, plan.slow_time,
				plan.slow_time + at_full_speed * 12 / 10 + 100 * round_trip);
	}
}

/* Each answer finds the whole window open. Sent at once, it would overflow the queue every time. */
static void pacing_gets_large_answers_through_a_short_queue(void **state)
{
	struct tcp_link_plan plan = clean_plan();

	(void)state;
	plan.round_size = 128 * KIB;
	plan.bytes[0] = plan.bytes[1] = 40 * plan.round_size;
	plan.delay = 2 * MILLISECOND;
	plan.byte_time = 10;
	plan.max_queueing = 200 * MICROSECOND;

	struct totals totals = run(plan);

	assert_in_range(totals.dropped, 1, RUNS * 2 * plan.bytes[0] / 100);
	assert_in_range(totals.mean_duration, 0, 80 * 5 * plan.delay);
}

static void reordering_is_not_taken_for_loss_for_long(void **state)
{
	struct tcp_link_plan plan = clean_plan();

	(void)state;
	plan.reordering = 50;
	plan.reorder_delay = plan.delay;

	struct totals totals = run(plan);

	assert_int_equal(totals.timeouts, 0);
	assert_in_range(totals.resent, 0, RUNS * plan.bytes[0] / 100);
	assert_in_range(totals.mean_duration, 0, plan.bytes[0] * plan.byte_time * 15 / 10);
}

static void stalls_cost_only_probes(void **state)
{
	struct tcp_link_plan plan = clean_plan();

	(void)state;
	plan.stalling = 20;

	struct totals totals = run(plan);

	assert_int_equal(totals.timeouts, 0);
	assert_in_range(totals.resent, 0, RUNS * plan.bytes[0] / 100);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(streams_arrive_whole_whatever_the_link_does),
		cmocka_unit_test(a_clean_link_is_kept_full),
		cmocka_unit_test(acknowledgements_ride_on_responses),
		cmocka_unit_test(sack_resends_only_what_was_lost),
		cmocka_unit_test(lost_tails_cost_no_timeout),
		cmocka_unit_test(newreno_repairs_most_losses_without_a_timeout),
		cmocka_unit_test(a_long_path_with_a_short_queue_is_used_well),
		cmocka_unit_test(marks_take_the_place_of_losses),
		cmocka_unit_test(dctcp_fills_the_link_and_keeps_the_queue_at_its_threshold),
		cmocka_unit_test(bbr_fills_the_link_and_leaves_a_deep_queue_empty),
		cmocka_unit_test(bbr_is_slowed_by_neither_random_loss_nor_marks),
		cmocka_unit_test(bbr_comes_back_from_probing_the_round_trip),
		cmocka_unit_test(bbr_keeps_its_pace_over_idle_times),
		cmocka_unit_test(bbr_speeds_up_again_once_congestion_is_over),
		cmocka_unit_test(pacing_gets_large_answers_through_a_short_queue),
		cmocka_unit_test(reordering_is_not_taken_for_loss_for_long),
		cmocka_unit_test(stalls_cost_only_probes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
