/* SPDX-License-Identifier: BSD-3-Clause */
/* The decisions of steering: placement, pins, rebalancing and the dynamic scheduler. */
#include "daemon/steer/balance.h"
#include "daemon/steer/pins.h"
#include "daemon/steer/placement.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define TICKS_PER_MINUTE 240

static void locality_keeps_a_flow_at_home_until_that_is_overloaded(void **state)
{
	struct placement_facts facts = {
		.worker_count = 4, .home = 2, .is_near = {[2] = true, true}};

	(void)state;
	facts.queues[2] = 1;
	facts.loads[2] = 0.6;
	assert_int_equal(placement_choose(POLICY_LOCALITY, &facts), 2);
	facts.queues[2] = 2;
	assert_int_equal(placement_choose(POLICY_LOCALITY, &facts), 3);
	/* A host's queues do not all stay home just because the other worker is a little busier. */
	facts.loads[2] = 0;
	facts.loads[3] = 0.3;
	assert_int_equal(placement_choose(POLICY_LOCALITY, &facts), 3);
	facts.queues[2] = 1;
	facts.loads[2] = 0.9;
	assert_int_equal(placement_choose(POLICY_LOCALITY, &facts), 3);
	/* Only with all near workers overloaded does it cross to another NUMA node. */
	facts.loads[3] = 0.9;
	assert_int_equal(placement_choose(POLICY_LOCALITY, &facts), 0);
}

static void the_other_policies_place_as_named(void **state)
{
	struct placement_facts facts = {.worker_count = 3,
					.home = 0,
					.is_near = {true, true, true},
					.loads = {0.9, 0.02, 0.05},
					.queues = {0, 3, 2},
					.round_robin_count = 4};

	(void)state;
	assert_int_equal(placement_choose(POLICY_LEAST_LOADED, &facts), 2);
	assert_int_equal(placement_choose(POLICY_ROUND_ROBIN, &facts), 1);
	assert_int_equal(placement_choose(POLICY_DYNAMIC, &facts), 1);
}

static int worker_for(const struct pins *pins, const char *peer, const char *host,
		      const char *subsystem)
{
	struct target_address address;
	struct endpoints endpoints = {0};
	struct flow_key key;
	struct error error;

	assert_int_equal(address_parse(&address, peer, 1, &error), 0);
	assert_int_equal(address_to_socket(&address, &endpoints.peer, &error), 0);
	flow_key_from_endpoints(&key, &endpoints);

	const struct pin *pin = pins_find(pins, PIN_FOR_WORKER, &key, host, subsystem);

	return pin ? (int)pin->worker : -1;
}

static void the_most_specific_pin_decides(void **state)
{
	static const char *const matches[] = {"host=h",	       "subsystem=s",
					      "192.0.2.77/25", "address=192.0.0.0/16",
					      "2001:DB8::/33", "nqn.either"};
	struct pins pins;
	struct error error;

	(void)state;
	pins_init(&pins);
	for (unsigned i = 0; i < ARRAY_SIZE(matches); i++)
		assert_non_null(pins_set(&pins, matches[i], i, PATH_WISH_AUTO, &error));
	assert_int_equal(worker_for(&pins, "192.0.2.1", "h", "s"), 0);
	assert_int_equal(worker_for(&pins, "192.0.2.1", "x", "s"), 1);
	assert_int_equal(worker_for(&pins, "192.0.2.127", "s", "h"), 2);
	assert_int_equal(worker_for(&pins, "192.0.2.128", "x", "x"), 3);
	assert_int_equal(worker_for(&pins, "2001:db8:7fff::1", "x", "x"), 4);
	assert_int_equal(worker_for(&pins, "2001:db8:8000::1", "x", "x"), -1);
	assert_int_equal(worker_for(&pins, "192.1.0.1", "x", "nqn.either"), 5);
	assert_int_equal(worker_for(&pins, "192.1.0.1", "nqn.either", "x"), 5);

	assert_int_equal(pins_remove(&pins, "address=192.0.2.0/25", &error), 0);
	assert_int_equal(pins_remove(&pins, "address=192.0.2.0/25", &error), -ENOENT);
	assert_int_equal(worker_for(&pins, "192.0.2.127", "x", "x"), 3);
	assert_null(pins_set(&pins, "192.0.2.0/33", 0, PATH_WISH_AUTO, &error));
	assert_non_null(strstr(error.text, "prefix length"));
	assert_null(pins_set(&pins, "host=", 0, PATH_WISH_AUTO, &error));
	pins_destroy(&pins);
}

static unsigned count_on(const struct balance_plan *plan, unsigned worker, double min_load)
{
	unsigned count = 0;

	for (size_t i = 0; i < plan->flow_count; i++)
		count += plan->flows[i].worker == worker && plan->flows[i].load >= min_load;
	return count;
}

static void rebalancing_parts_busy_flows_and_evens_out_idle_ones(void **state)
{
	struct balance_flow flows[] = {{0, 0.5, true}, {0, 0.5, false}, {1, 0, true},
				       {1, 0, true},   {1, 0, true},	{1, 0, true}};
	struct balance_plan plan = {2, ARRAY_SIZE(flows), flows};

	(void)state;
	balance_evenly(&plan);
	assert_int_equal(flows[0].worker, 1);
	assert_int_equal(flows[1].worker, 0);
	assert_int_equal(count_on(&plan, 0, 0), 3);
}

/* Runs the scheduler over flows that each want `demand` of a core. Returns the moves it made. */
static unsigned run_scheduler(struct scheduler *scheduler, struct balance_plan *plan, double demand,
			      unsigned ticks)
{
	unsigned moves = 0, before[8] = {0};

	for (unsigned tick = 0; tick < ticks; tick++) {
		double noisy = demand * (0.8 + 0.1 * (tick * 7 % 5));

		for (size_t i = 0; i < plan->flow_count; i++) {
			before[i] = plan->flows[i].worker;
			plan->flows[i].load = MIN(noisy, 1.0 / count_on(plan, before[i], 0));
		}
		scheduler_step(scheduler, plan);
		for (size_t i = 0; i < plan->flow_count; i++)
			moves += plan->flows[i].worker != before[i];
	}
	return moves;
}

static unsigned workers_in_use(const struct balance_plan *plan)
{
	unsigned count = 0;

	for (unsigned i = 0; i < plan->worker_count; i++)
		count += count_on(plan, i, 0) > 0;
	return count;
}

static void the_scheduler_gathers_and_spreads(void **state)
{
	struct balance_flow flows[] = {{0, 0, true}, {1, 0, true}, {2, 0, true}, {3, 0, true}};
	struct balance_plan plan = {4, ARRAY_SIZE(flows), flows};
	struct scheduler scheduler = {0};

	(void)state;
	run_scheduler(&scheduler, &plan, 0.02, 40);
	assert_int_equal(workers_in_use(&plan), 1);
	assert_int_equal(run_scheduler(&scheduler, &plan, 0.9, 2),
			 0); /* a short burst moves nothing */
	run_scheduler(&scheduler, &plan, 0.9, 40);
	assert_int_equal(workers_in_use(&plan), 4);
}

static void the_scheduler_comes_to_rest_at_every_steady_load(void **state)
{
	(void)state;
	for (unsigned percent = 0; percent <= 100; percent++) {
		struct balance_flow flows[8];
		struct balance_plan plan = {3, ARRAY_SIZE(flows), flows};
		struct scheduler scheduler = {0};

		for (unsigned i = 0; i < ARRAY_SIZE(flows); i++)
			flows[i] = (struct balance_flow){percent % 2 ? 0 : i % 3, 0, true};
		run_scheduler(&scheduler, &plan, percent / 100.0, TICKS_PER_MINUTE);
		assert_int_equal(
			run_scheduler(&scheduler, &plan, percent / 100.0, TICKS_PER_MINUTE), 0);
	}
}

static void the_scheduler_stops_chasing_a_pulsing_load(void **state)
{
	struct balance_flow flows[] = {{0, 0, true}, {1, 0, true}};
	struct balance_plan plan = {2, ARRAY_SIZE(flows), flows};
	struct scheduler scheduler = {0};
	unsigned late_moves = 0;

	(void)state;
	for (unsigned pulse = 0; pulse < 30; pulse++) {
		unsigned moves = run_scheduler(&scheduler, &plan, 0, 20) +
				 run_scheduler(&scheduler, &plan, 1, 20);

		late_moves += pulse >= 5 ? moves : 0;
	}
	assert_int_equal(late_moves, 0);
	assert_int_equal(workers_in_use(&plan), 2);
}

static void the_scheduler_gathers_around_flows_that_may_not_move(void **state)
{
	struct balance_flow flows[] = {{0, 0, true}, {0, 0, true}, {1, 0, false}, {2, 0, false}};
	struct balance_plan plan = {3, ARRAY_SIZE(flows), flows};
	struct scheduler scheduler = {0};

	(void)state;
	run_scheduler(&scheduler, &plan, 0, TICKS_PER_MINUTE);
	assert_int_equal(count_on(&plan, 0, 0), 0);
	assert_int_equal(flows[2].worker, 1);
	assert_int_equal(flows[3].worker, 2);
}

static void latency_percentiles_cover_only_the_interval(void **state)
{
	static struct latency_sampler sampler;
	struct latency_counts earlier, later;

	(void)state;
	latency_record(&sampler, 1000 * SECOND);
	latency_read(&sampler, &earlier);
	assert_int_equal(latency_percentile(&earlier, &earlier, 50), 0);
	for (uint64_t microseconds = 1; microseconds <= 100; microseconds++)
		latency_record(&sampler, microseconds * MICROSECOND);
	latency_read(&sampler, &later);
	assert_in_range(latency_percentile(&earlier, &later, 50), 50000, 56250);
	assert_in_range(latency_percentile(&earlier, &later, 100), 100000, 112500);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(locality_keeps_a_flow_at_home_until_that_is_overloaded),
		cmocka_unit_test(the_other_policies_place_as_named),
		cmocka_unit_test(the_most_specific_pin_decides),
		cmocka_unit_test(rebalancing_parts_busy_flows_and_evens_out_idle_ones),
		cmocka_unit_test(the_scheduler_gathers_and_spreads),
		cmocka_unit_test(the_scheduler_comes_to_rest_at_every_steady_load),
		cmocka_unit_test(the_scheduler_stops_chasing_a_pulsing_load),
		cmocka_unit_test(the_scheduler_gathers_around_flows_that_may_not_move),
		cmocka_unit_test(latency_percentiles_cover_only_the_interval),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
