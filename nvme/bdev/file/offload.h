/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Runs what io_uring cannot, for a worker that must not block. Each call gets a thread of its own,
 * so one that hangs holds up no other.
 */
#pragma once

#include "nvme/support/mailbox_thread.h"

/* Starts zeroed. Creating a thread locks and allocates, so workers leave that to the dispatcher. */
struct offload {
	struct mailbox_thread dispatcher;
	atomic_uint running;
};

struct offload_job {
	int (*call)(struct offload_job *job);
	struct mailbox *reply_to;
	void (*done)(struct message *message); /* gets `message`, through `reply_to` */
	int result;			       /* the call's, or -ECANCELED if it got no thread */

	struct message message;
	struct offload *offload;
	pthread_t thread;
};

/* Returns 0 or a negative errno. */
int offload_start(struct offload *offload);

/* Waits until every call has ended and its thread has gone. Replies need not be delivered. */
void offload_stop(struct offload *offload);

/* The caller has set the job's first three fields. */
void offload_submit(struct offload *offload, struct offload_job *job);
