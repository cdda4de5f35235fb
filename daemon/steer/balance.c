/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/balance.h"

#include <string.h>

#define BUSY_FLOW 0.01
#define WORTHWHILE_GAIN 0.15 /* of a core: less is within the noise of the measurement */

#define TICKS_BEFORE_SPREADING 3
#define TICKS_BEFORE_GATHERING 8
#define REST_TICKS 3
#define PROBATION_TICKS 120
#define MAX_MISTAKES 5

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

/* A saturated worker hides how much more its flows want, so each counts for a core besides. */
static double by_demand(const struct balance_flow *flow)
{
	return flow->load >= BUSY_FLOW ? 1 + flow->load : 0;
}

static void add_up(const struct balance_picture *picture, weigh_flow *weigh, double *totals)
{
	memset(totals, 0, MAX_WORKERS * sizeof(*totals));
	for (size_t i = 0; i < picture->flow_count; i++)
		totals[picture->flows[i].worker] += weigh(&picture->flows[i]);
}

struct leveling {
	weigh_flow *weigh;
	bool idle_flows_only;
	const bool *sources; /* by worker; NULL for all */
};

/* Makes the one move to the lightest worker that narrows a gap most. Returns false without one. */
static bool level_once(struct balance_picture *picture, const struct leveling *how)
{
	struct balance_flow *best = NULL;
	double totals[MAX_WORKERS], best_gain = 0;
	unsigned lightest = 0;

	add_up(picture, how->weigh, totals);
	for (unsigned i = 1; i < picture->worker_count; i++)
		if (totals[i] < totals[lightest])
			lightest = i;
	for (size_t i = 0; i < picture->flow_count; i++) {
		struct balance_flow *flow = &picture->flows[i];
		double weight = how->weigh(flow);
		double relief = totals[flow->worker] - (totals[lightest] + weight);

		if (!flow->is_movable || (how->sources && !how->sources[flow->worker]) ||
		    how->idle_flows_only != (flow->load < BUSY_FLOW) || relief < WORTHWHILE_GAIN)
			continue;
		/* The fall in the sum of squares, which is why leveling always comes to an end. */
		if (weight * relief > best_gain) {
			best_gain = weight * relief;
			best = flow;
		}
	}
	if (best)
		best->worker = lightest;
	return best;
}

static bool level(struct balance_picture *picture, const struct leveling *how)
{
	bool moved = false;

	while (level_once(picture, how))
		moved = true;
	return moved;
}

void balance_evenly(struct balance_picture *picture)
{
	level(picture, &(struct leveling){.weigh = by_demand});
	level(picture, &(struct leveling){.weigh = by_count, .idle_flows_only = true});
}

static bool spread(struct scheduler *scheduler, struct balance_picture *picture,
		   const double *loads)
{
	bool sources[MAX_WORKERS] = {0};

	for (unsigned i = 0; i < picture->worker_count; i++) {
		scheduler->hot_ticks[i] = loads[i] > BALANCE_HOT ? MIN(scheduler->hot_ticks[i] + 1,
								       TICKS_BEFORE_SPREADING)
								 : 0;
		sources[i] = scheduler->hot_ticks[i] == TICKS_BEFORE_SPREADING;
	}
	return level(picture, &(struct leveling){.weigh = by_load, .sources = sources});
}

/* Finds the coolest pair of workers in use, of which `from` could give up all its flows. */
static bool find_cool_pair(const struct balance_picture *picture, const double *loads,
			   unsigned *from, unsigned *to)
{
	double counts[MAX_WORKERS], coolest = BALANCE_COOL;
	bool is_anchored[MAX_WORKERS] = {0};

	add_up(picture, by_count, counts);
	for (size_t i = 0; i < picture->flow_count; i++)
		is_anchored[picture->flows[i].worker] |= !picture->flows[i].is_movable;
	for (unsigned source = 0; source < picture->worker_count; source++) {
		for (unsigned host = 0; host < picture->worker_count; host++) {
			bool is_fewer_moves = is_anchored[host] || counts[source] < counts[host] ||
					      (counts[source] == counts[host] && source > host);

			if (!counts[source] || !counts[host] || is_anchored[source] ||
			    !is_fewer_moves || loads[source] + loads[host] >= coolest)
				continue;
			coolest = loads[source] + loads[host];
			*from = source;
			*to = host;
		}
	}
	return coolest < BALANCE_COOL;
}

static bool gather(struct scheduler *scheduler, struct balance_picture *picture,
		   const double *loads)
{
	unsigned from = 0, to = 0, patience = TICKS_BEFORE_GATHERING << scheduler->mistakes;

	scheduler->cool_ticks = find_cool_pair(picture, loads, &from, &to)
					? MIN(scheduler->cool_ticks + 1, patience)
					: 0;
	if (scheduler->cool_ticks < patience)
		return false;
	for (size_t i = 0; i < picture->flow_count; i++)
		if (picture->flows[i].worker == from)
			picture->flows[i].worker = to;
	return true;
}

void scheduler_step(struct scheduler *scheduler, struct balance_picture *picture)
{
	double loads[MAX_WORKERS];

	if (scheduler->probation_ticks && --scheduler->probation_ticks == 0)
		scheduler->mistakes = 0;
	if (scheduler->rest_ticks && scheduler->rest_ticks--)
		return;
	add_up(picture, by_load, loads);
	if (spread(scheduler, picture, loads)) {
		memset(scheduler->hot_ticks, 0, sizeof(scheduler->hot_ticks));
		if (scheduler->probation_ticks)
			scheduler->mistakes = MIN(scheduler->mistakes + 1, MAX_MISTAKES);
		scheduler->probation_ticks = scheduler->cool_ticks = 0;
		scheduler->rest_ticks = REST_TICKS;
	} else if (gather(scheduler, picture, loads)) {
		scheduler->probation_ticks = PROBATION_TICKS;
		scheduler->rest_ticks = REST_TICKS;
	}
}
