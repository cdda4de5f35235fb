/* SPDX-License-Identifier: BSD-3-Clause */
/* Controllers that their host may have given up without the target's knowledge. See doubt.c. */
#pragma once

#include "nvme/target/write_drain.h"

enum suspect_stage {
	SUSPECT_NOT_HELD,
	SUSPECT_IN_GRACE,	    /* a write waits for this controller, which may pass first */
	SUSPECT_FINISHING_RELEASED, /* a drain follows the writes that were held until now */
	SUSPECT_HOLD_DUE,
	SUSPECT_DRAINING, /* its writes are held, and a drain waits for those in a backend */
	SUSPECT_DRAINED,
};

/*
 * A host's controllers have serial numbers, in the order in which they connected. Each serial
 * number here stands for that controller and all older ones.
 */
struct stale_check {
	atomic_uint holds; /* enum hold_flag; the rest is the control thread's */
	struct list in_host;
	uint64_t serial;
	uint64_t alive_after;	/* the host still had this controller after those connected */
	uint64_t checked_after; /* what `alive_after` becomes if the trial is passed; 0: no trial */
	uint64_t grace_ends_at, fails_writes_at;
	uint64_t last_arrival_at;
	bool is_overdue;

	enum suspect_stage stage;
	struct write_drain drain;
	bool drain_is_running; /* perhaps for an earlier quarantine */
};

/* On the control thread. */
void stale_check_add_controller(struct target_controller *controller);
void stale_check_remove_controller(
	struct target_controller *controller); /* its queues are fenced */
void stale_checks_tick(struct target *target);

/* On the queue's thread. Asking for an I/O queue says that a write is waiting. */
bool stale_check_holds_writes(const struct target_queue *queue);
bool stale_check_fails_held_writes(const struct target_queue *queue);

/* trial.c. A controller without a ready I/O queue cannot write, and needs no trial. */
bool liveness_check_is_needed(const struct target_controller *controller);
void liveness_check_start(struct target_controller *controller);
bool liveness_check_has_evidence(const struct target_controller *controller); /* so it ends soon */
bool liveness_check_is_passed(const struct target_controller *controller);
void liveness_check_tick(struct target_controller *controller, uint64_t now); /* may start one */
