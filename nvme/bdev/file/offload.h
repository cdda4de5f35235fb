/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Runs what io_uring cannot, for a worker that must not block. Each call gets a thread of its own,
 * so one that hangs holds up no other.
 */
#pragma once

#include "nvme/bdev/core/bdev.h"
#include "nvme/support/mailbox.h"

#include <pthread.h>

struct offload {
	int pipe[2];
	pthread_t dispatcher;
};

/* Where a worker's results arrive. mailbox_deliver() passes each to `done`. */
struct offload_results {
	struct mailbox mailbox;
	void (*done)(struct offload_results *results, struct bdev_io *io, int result);
};

/* Returns 0 or a negative errno. */
int offload_start(struct offload *offload);

/* Every result must have been delivered. */
void offload_stop(struct offload *offload);

/* False if too many calls wait. The result is the call's, or -ECANCELED if it got no thread. */
bool offload_submit(struct offload *offload, int (*call)(const struct bdev_io *io),
		    struct bdev_io *io, struct offload_results *results);
