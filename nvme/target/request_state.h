/* SPDX-License-Identifier: BSD-3-Clause */
/* The parts of a request that only some commands use. Each is set up by whoever first needs it. */
#pragma once

#include "nvme/support/mailbox.h"
#include "nvmfx/list.h"
#include "nvmfx/nvme_wire.h"

struct namespace_state;
struct target_request;

typedef void request_step_t(struct target_request *request);
typedef void request_resume_t(struct target_request *request, nvme_status_t status);

/* parking.h */
struct request_parking {
	struct list in_queue;
	request_resume_t *resume; /* the transport's; NULL if the request is executing */
};

/* rate_limit.c */
struct request_turn {
	struct list in_lanes; /* linked if it leads its lane */
	uint64_t due;	      /* NEVER until it has booked */
	uint32_t bytes_read, bytes_written;
	unsigned generation; /* of the limits under which it booked */
};

/* fused.c */
struct request_half {
	struct target_request *partner;
	nvme_status_t doom; /* it will fail with this */
	bool waits;	    /* for its partner */
	bool follows;	    /* a second half that is deferred because its first is */
	bool is_settled;    /* it is no longer part of a pair */
};

/* scratch.h and exclusion.h */
struct request_errand {
	struct message message;
	request_step_t *next;
	request_step_t *compared;
	struct namespace_state *held;
	uint32_t blocks_done, blocks_done_in_range;
};
