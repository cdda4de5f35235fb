/* SPDX-License-Identifier: BSD-3-Clause */
/* The parts of a request that only some commands use. Each is set up by whoever first needs it. */
#pragma once

#include "nvme/target/core/wait.h"

struct namespace_state;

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
