/* SPDX-License-Identifier: BSD-3-Clause */
/* Controllers that their host may have given up without the target's knowledge. See doubt.c. */
#pragma once

#include "nvme/target/barrier.h"

enum quarantine_stage {
	QUARANTINE_NONE,
	QUARANTINE_SPARING,	/* a write waits for this controller, which may pass first */
	QUARANTINE_CATCHING_UP, /* a barrier follows the writes that were held until now */
	QUARANTINE_DUE,
	QUARANTINE_DRAINING, /* its writes are held, and a barrier waits for those in a backend */
	QUARANTINE_DRAINED,
};

/*
 * A host's controllers have serial numbers, in the order in which they connected. Each serial
 * number here stands for that controller and all older ones.
 */
struct controller_doubt {
	atomic_uint holds; /* enum doubt_hold; the rest is the control thread's */
	struct list in_host;
	uint64_t serial;
	uint64_t outlived; /* the host still had this controller after those connected */
	uint64_t trial;	   /* what `outlived` becomes if the trial is passed; 0: no trial */
	uint64_t spared_until, refuses_at;
	uint64_t last_arrival_at;
	bool is_overdue;

	enum quarantine_stage stage;
	struct write_barrier barrier;
	bool barrier_is_out; /* perhaps for an earlier quarantine */
};

/* On the control thread. */
void doubt_add_controller(struct target_controller *controller);
void doubt_remove_controller(struct target_controller *controller); /* its queues are fenced */
void doubts_tick(struct target *target);

/* On the queue's thread. Asking for an I/O queue says that a write is waiting. */
bool doubt_holds_writes(const struct target_queue *queue);
bool doubt_refuses_held_writes(const struct target_queue *queue);

/* trial.c. A controller without a ready I/O queue cannot write, and needs no trial. */
bool trial_is_needed(const struct target_controller *controller);
void trial_start(struct target_controller *controller);
bool trial_has_evidence(const struct target_controller *controller); /* so it ends soon */
bool trial_is_passed(const struct target_controller *controller);
void trial_tick(struct target_controller *controller, uint64_t now); /* may start one */
