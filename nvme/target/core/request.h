/* SPDX-License-Identifier: BSD-3-Clause */
/* One command. The parts that only some commands use are set up by whoever first needs them. */
#pragma once

#include "nvme/bdev/core/bdev.h"
#include "nvme/support/clock.h"
#include "nvme/target/core/wait.h"

#include <string.h>

struct target_request;

/* A command's time at a rate limit. See nvm/rate_limit.c. */
struct rate_slot {
	struct list in_rate_fifos; /* linked if the command is the head of its FIFO */
	uint64_t due;		   /* NEVER until time has been reserved for it */
	uint32_t bytes_read, bytes_written;
	unsigned generation; /* of the limits under which that time was reserved */
};

/* One half of a fused pair. See nvm/fused.c. */
struct fused_state {
	struct target_request *partner;
	nvme_status_t pending_status; /* the failure that it will complete with, or 0 */
};

/* How far a command has got that takes several operations of a backend. */
struct request_progress {
	uint32_t step; /* the next range or NSID */
	uint32_t blocks_done, blocks_done_in_range;
	bool is_submitting, step_is_done;
	bool has_skipped_pending; /* so a Flush of all namespaces fails, after doing the others */
	void (*compared)(struct target_request *request);
};

struct target_request {
	/* Set by the transport. */
	struct nvme_sqe sqe;
	struct target_queue *queue;
	void *data;		      /* 4 KiB aligned; holds stale bytes until it is written */
	uint32_t length;	      /* from the SGL; target_request_prepare() may lower it to 0 */
	uint64_t admitted_at;	      /* see request_start_timing() */
	uint64_t waited[WAIT_DEVICE]; /* by cause, in the waits that have ended */

	/* Set by the target before `complete`. Data goes to the host only on success. */
	struct nvme_cqe cqe;
	bool answer_is_zeros; /* and `data` is still stale; only if the queue `sends_zeros` */

	struct request_wait wait; /* valid only while it waits */

	/* The target's. */
	struct bdev_io io;
	struct target_namespace *namespace; /* may be gone unless the request is in its backend */
	uint64_t generation;		    /* of the namespace for which it was prepared */
	struct list in_writes;		    /* this and the next: see ordering/write_drain.h */
	uint64_t write_number;
	uint32_t aborts_seen; /* see reservations_aborts() */
	bool is_rate_limited; /* it has yet to pass its rate limit */
	struct rate_slot rate_slot;
	struct fused_state fused;
	struct request_progress progress;
	struct namespace_state *range_lock_namespace; /* held until the lock is released */
};

static inline void request_start_timing(struct target_request *request, uint64_t now)
{
	request->admitted_at = now;
	memset(request->waited, 0, sizeof(request->waited));
}

/* For a request that has not been in a device: all its time in no other wait went to `cause`. */
static inline void request_add_other_time(struct target_request *request, enum wait_cause cause,
					  uint64_t now)
{
	uint64_t accounted_until = request->admitted_at;

	for (size_t i = 0; i < ARRAY_SIZE(request->waited); i++)
		accounted_until += request->waited[i];
	request->waited[cause] += time_since(accounted_until, now);
}

/* Hands a request back. Without a reference, neither it nor its queue may be used afterwards. */
void request_complete(struct target_request *request, nvme_status_t status);
