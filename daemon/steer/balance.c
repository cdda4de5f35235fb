/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/balance.h"

#include <string.h>

#define BUSY_FLOW 0.01
#define WORTHWHILE_GAIN 0.15 /* of a core: less is within the noise of the measurement */

#define TICKS_BEFORE_SPREADING 3
#define TICKS_BEFORE_GATHERING 8
#define SETTLE_TICKS 3
#define RELAPSE_TICKS 120
#define MAX_GATHER_BACKOFF 5

typedef double weigh_flow(const struct balance_flow *flow);

static double by_load(const struct balance_flow *flow)
{
	return flow->load;
}

static double by_count(const struct balance_flow *flow)
{
	(void)flow;
	return 1;
}

/* A saturated worker hides its flows' real demand, so a busy flow weighs a whole core more. */
static double by_demand(const struct balance_flow *flow)
{
	return flow->load >= BUSY_FLOW ? 1 + flow->load : 0;
}

static void add_up(const struct balance_plan *plan, weigh_flow *weigh, double *totals)
{
	memset(totals, 0, MAX_WORKERS * sizeof(*totals));
	for (size_t i = 0; i < plan->flow_count; i++)
		totals[plan->flows[i].worker] += weigh(&plan->flows[i]);
}

struct leveling {
	weigh_flow *weigh;
	const bool *sources; /* by worker; NULL for all */
};

/* Makes the one move to the lightest worker that narrows a gap most. Returns false without one. */
static bool level_once(struct balance_plan *plan, const struct leveling *how)
{
	struct balance_flow *best = NULL;
	double totals[MAX_WORKERS], best_gain = 0;
	unsigned lightest = 0;

	add_up(plan, how->weigh, totals);
	for (unsigned i = 1; i < plan->worker_count; i++)
		if (totals[i] < totals[lightest])
			lightest = i;
	for (size_t i = 0; i < plan->flow_count; i++) {
		struct balance_flow *flow = &plan->flows[i];
		double weight = how->weigh(flow);
		double relief = totals[flow->worker] - (totals[lightest] + weight);

		if (!flow->is_movable || (how->sources && !how->sources[flow->worker]) ||
		    flow->load < BUSY_FLOW || relief < WORTHWHILE_GAIN)
			continue;
		/* This is the fall in the sum of squared loads, so leveling always ends. */
		if (weight * relief > best_gain) {
			best_gain = weight * relief;
			best = flow;
		}
	}
	if (best)
		best->worker = lightest;
	return best;
}

static bool level(struct balance_plan *plan, const struct leveling *how)
{
	bool moved = false;

	while (level_once(plan, how))
		moved = true;
	return moved;
}

/* The first idle flow that can leave the worker, from `index` on. `flow_count` without one. */
static size_t next_idle(const struct balance_plan *plan, unsigned worker, size_t index)
{
	for (; index < plan->flow_count; index++) {
		const struct balance_flow *flow = &plan->flows[index];

		if (flow->worker == worker && flow->is_movable && flow->load < BUSY_FLOW)
			break;
	}
	return index;
}

/* Moves idle flows, of which there may be thousands, from the fullest worker to the emptiest. */
static void level_counts(struct balance_plan *plan)
{
	double counts[MAX_WORKERS];
	size_t next[MAX_WORKERS] = {0};

	add_up(plan, by_count, counts);
	for (;;) {
		unsigned emptiest = 0, fullest = MAX_WORKERS;

		for (unsigned i = 0; i < plan->worker_count; i++) {
			next[i] = next_idle(plan, i, next[i]);
			if (counts[i] < counts[emptiest])
				emptiest = i;
			if (next[i] < plan->flow_count &&
			    (fullest == MAX_WORKERS || counts[i] > counts[fullest]))
				fullest = i;
		}
		if (fullest == MAX_WORKERS || counts[fullest] < counts[emptiest] + 2)
			return;
		plan->flows[next[fullest]].worker = emptiest;
		counts[fullest]--;
		counts[emptiest]++;
	}
}

void balance_evenly(struct balance_plan *plan)
{
	level(plan, &(struct leveling){.weigh = by_demand});
	level_counts(plan);
}

static bool spread(struct scheduler *scheduler, struct balance_plan *plan, const double *loads)
{
	bool sources[MAX_WORKERS] = {0};

	for (unsigned i = 0; i < plan->worker_count; i++) {
		scheduler->hot_ticks[i] = loads[i] > BALANCE_HOT ? MIN(scheduler->hot_ticks[i] + 1,
								       TICKS_BEFORE_SPREADING)
								 : 0;
		sources[i] = scheduler->hot_ticks[i] == TICKS_BEFORE_SPREADING;
	}
	return level(plan, &(struct leveling){.weigh = by_load, .sources = sources});
}

/* Finds the least loaded pair of workers in use, of which `from` can give up all its flows. */
static bool find_cool_pair(const struct balance_plan *plan, const double *loads, unsigned *from,
			   unsigned *to)
{
	double counts[MAX_WORKERS], coolest = BALANCE_COOL;
	bool has_fixed_flow[MAX_WORKERS] = {0};

	add_up(plan, by_count, counts);
	for (size_t i = 0; i < plan->flow_count; i++)
		has_fixed_flow[plan->flows[i].worker] |= !plan->flows[i].is_movable;
	for (unsigned source = 0; source < plan->worker_count; source++) {
		for (unsigned target = 0; target < plan->worker_count; target++) {
			bool is_fewer_moves = has_fixed_flow[target] ||
					      counts[source] < counts[target] ||
					      (counts[source] == counts[target] && source > target);

			if (!counts[source] || !counts[target] || has_fixed_flow[source] ||
			    !is_fewer_moves || loads[source] + loads[target] >= coolest)
				continue;
			coolest = loads[source] + loads[target];
			*from = source;
			*to = target;
		}
	}
	return coolest < BALANCE_COOL;
}

static bool gather(struct scheduler *scheduler, struct balance_plan *plan, const double *loads)
{
	unsigned from = 0, to = 0,
		 required_ticks = TICKS_BEFORE_GATHERING << scheduler->gather_backoff;

	scheduler->cool_ticks = find_cool_pair(plan, loads, &from, &to)
					? MIN(scheduler->cool_ticks + 1, required_ticks)
					: 0;
	if (scheduler->cool_ticks < required_ticks)
		return false;
	for (size_t i = 0; i < plan->flow_count; i++)
		if (plan->flows[i].worker == from)
			plan->flows[i].worker = to;
	return true;
}

void scheduler_step(struct scheduler *scheduler, struct balance_plan *plan)
{
	double loads[MAX_WORKERS];

	if (scheduler->relapse_ticks && --scheduler->relapse_ticks == 0)
		scheduler->gather_backoff = 0;
	if (scheduler->settle_ticks && scheduler->settle_ticks--)
		return;
	add_up(plan, by_load, loads);
	if (spread(scheduler, plan, loads)) {
		memset(scheduler->hot_ticks, 0, sizeof(scheduler->hot_ticks));
		if (scheduler->relapse_ticks)
			scheduler->gather_backoff =
				MIN(scheduler->gather_backoff + 1, MAX_GATHER_BACKOFF);
		scheduler->relapse_ticks = scheduler->cool_ticks = 0;
		scheduler->settle_ticks = SETTLE_TICKS;
	} else if (gather(scheduler, plan, loads)) {
		scheduler->relapse_ticks = RELAPSE_TICKS;
		scheduler->settle_ticks = SETTLE_TICKS;
	}
}
