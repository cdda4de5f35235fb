/* SPDX-License-Identifier: BSD-3-Clause */
/* One worker's io_uring, which all files share; or its ring for one device that it polls. */
#pragma once

#include "nvme/bdev/core/backend.h"
#include "nvme/support/mailbox.h"

#include <liburing.h>
#include <sched.h>

struct file_ring {
	_Alignas(CACHE_LINE) struct bdev_channel channel; /* `waiting` is for a submission entry */
	struct io_uring uring;
	struct bdev_thread *thread;
	unsigned outstanding; /* prepared and not yet reaped */
	unsigned awaited;     /* messages */
	struct mailbox mailbox;
	/* The newest entry, while it is not submitted and may have a link to the next. */
	struct io_uring_sqe *chain_end;
	uint64_t last_activity; /* a submission or completion */
	uint64_t usual_wait;	/* from there to a completion; 0 if that is long */
	bool expects_completion;
	bool has_affinity;
	cpu_set_t cores; /* the daemon's */
};

/* Returns 0 or a negative errno. Completions and messages signal the thread's `wake_fd`. */
int file_ring_start(struct file_ring *ring, struct bdev_thread *thread, bool is_polled);

/* Waits for the requests that the kernel still has, and drops their results. */
void file_ring_stop(struct file_ring *ring);

/* The kernel gets the request in the next poll. */
void file_ring_issue(struct file_ring *ring, struct bdev_io *io);

/* Says that one more message will come to `mailbox`. */
void file_ring_await_message(struct file_ring *ring);
