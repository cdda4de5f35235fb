/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Decides where flows run: the policy, the pins, the NIC's ntuple rules and an operator's requests.
 */
#pragma once

#include "daemon/steer/balance.h"
#include "daemon/steer/path_monitor.h"
#include "daemon/steer/path_trial.h"
#include "daemon/steer/pins.h"
#include "daemon/steer/placement.h"

struct steering {
	struct flows flows;
	struct loads loads;
	struct path_monitor path_monitor;
	struct path_trial path_trials[MAX_WORKERS];
	struct pins pins;
	enum placement_policy policy;
	unsigned round_robin_count;
	struct scheduler scheduler;
	struct loop_timer tick;
};

/*
 * `workers[worker_count]` is the control thread's. steering_destroy() may be called from here on.
 */
void steering_init(struct steering *steering, struct worker *workers, unsigned worker_count);
int steering_start(struct steering *steering, struct target *target, struct fast_path *fast_path,
		   struct error *error);

/* Closes every connection first, running the control loop until their I/O has ended. */
void steering_destroy(struct steering *steering);

/* NULL, and an error that lists the cores, if no worker runs there. */
struct worker *steering_find_worker(struct steering *steering, unsigned core, struct error *error);

/*
 * An operator's requests. Unless one fails at once, `done` is called, perhaps before it returns.
 * `worker` may be NULL. In a move, so may `path`.
 */
int steering_move(struct steering *steering, uint64_t id, struct worker *worker,
		  const enum path_wish *path, flow_move_done *done, void *context,
		  struct error *error);

typedef void steering_done(void *context, unsigned flows_moved);
int steering_pin(struct steering *steering, const char *match, struct worker *worker,
		 enum path_wish path, steering_done *done, void *context, struct error *error);
int steering_unpin(struct steering *steering, const char *match, steering_done *done, void *context,
		   struct error *error);
int steering_rebalance(struct steering *steering, steering_done *done, void *context,
		       struct error *error);

/* Sets each pin's `flow_count`. */
void steering_count_pinned_flows(struct steering *steering);

/* Also releases the flows that were moved to a core by hand. */
void steering_set_policy(struct steering *steering, enum placement_policy policy);
