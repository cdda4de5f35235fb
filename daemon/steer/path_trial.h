/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Measures a worker's flows on both paths, for path_choice.h. A worker times its passes and not its
 * flows, so those with one kind of load change paths together, and the worker is measured as a
 * whole. It all runs on the control thread, from counters that are kept anyway.
 */
#pragma once

#include "daemon/steer/flows.h"

#define MAX_TRIAL_FLOWS 128 /* each change of path holds the worker up */

struct path_trial {
	struct flows *flows;
	struct worker *worker;
	struct loop_timer timer;
	enum {
		TRIAL_IDLE,
		TRIAL_MOVING,
		TRIAL_SETTLING,
		TRIAL_MEASURING
	} phase;
	uint64_t ids[MAX_TRIAL_FLOWS]; /* a flow may end at any time */
	unsigned flow_count, pending_moves;
	uint64_t settling_time;
	double size_of_others; /* the work in a command of the worker's other flows */
	struct path_comparison comparison;
	struct path_window start; /* the readings when the window began */
};

void path_trial_init(struct path_trial *trial, struct flows *flows, struct worker *worker);

/* Starts the trials that are due. There is one for each worker. `busy` is from loads_read(). */
void path_trials_tick(struct path_trial *trials, struct flow *busy, uint64_t now);
