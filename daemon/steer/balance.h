/* SPDX-License-Identifier: BSD-3-Clause */
/* Decides which flows should change workers. It edits a plan, and moves nothing itself. */
#pragma once

#include "daemon/worker/worker.h"

#define BALANCE_HOT 0.75 /* a worker above this load is overloaded */

/*
 * The flows of two workers whose loads add up to less than this are gathered on one. It is under
 * half of BALANCE_HOT, and a worker with more flows batches better, so gathering and spreading do
 * not undo each other.
 */
#define BALANCE_COOL 0.35

struct balance_flow {
	unsigned worker; /* changed by a decision */
	double load;	 /* its share of a core */
	bool is_movable;
};

struct balance_plan {
	unsigned worker_count;
	size_t flow_count;
	struct balance_flow *flows;
};

/* Evens out the busy flows, and then the number of flows, in few moves. */
void balance_evenly(struct balance_plan *plan);

/* The dynamic policy's state, counted in ticks. Starts as all zero. */
struct scheduler {
	unsigned hot_ticks[MAX_WORKERS];
	unsigned cool_ticks;
	unsigned settle_ticks;	 /* until loads show the last decision's effect */
	unsigned relapse_ticks;	 /* spreading within these shows that gathering was wrong */
	unsigned gather_backoff; /* each step doubles how long load must stay low */
};

/* Gathers flows when load stays low and spreads them when it stays high. Call it at each tick. */
void scheduler_step(struct scheduler *scheduler, struct balance_plan *plan);
