/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Runs a function on each worker in turn, and then a completion on the thread that asked.
 *
 * A worker reads its mailbox between commands. So at the completion, every worker has seen all that
 * was written before the visit started, and has dropped any pointer that it had read before then.
 */
#pragma once

#include "nvme/support/mailbox.h"

struct worker_visit;
typedef void worker_visit_step(struct worker_visit *visit);

/* The owner keeps this, and keeps the workers running, until `done`. */
struct worker_visit {
	/* Set by the owner. */
	struct mailbox *const *workers;
	unsigned worker_count; /* at least 1 */
	struct mailbox *home;  /* where `done` runs, never within worker_visit_start() */
	worker_visit_step *done;

	/* Runs on each worker, and calls worker_visit_continue() there, at once or later. */
	worker_visit_step *run;

	unsigned worker; /* the index of the worker that it has reached */
	struct message message;
};

/* On any thread. */
void worker_visit_start(struct worker_visit *visit);

/* Goes on to the next worker, or home after the last. The caller must not touch the visit again. */
void worker_visit_continue(struct worker_visit *visit);

/* In place of continuing: has the same worker call `run` again, from its mailbox. */
void worker_visit_repeat(struct worker_visit *visit);
