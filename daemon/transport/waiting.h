/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Commands that wait for a rate limit, or for the other half of a fused pair, must not use up the
 * buffers. Most wait without one. In-capsule data has one already, which is not rationed: when the
 * pool runs low that data moves to the heap, and the command asks for a buffer like any other.
 */
#pragma once

#include "daemon/worker/buffers.h"
#include "nvme/support/undumped.h"
#include "nvme/target/queue.h"

#include <stdlib.h>

/* Returns the data on the heap, for the caller to free, or NULL if the request keeps its buffer. */
void *request_spill_if_short(struct buffer_user *user, struct target_request *request,
			     bool is_deferred);

/* A rationed buffer, or NULL. A first half keeps its own until the second has had one. */
static inline void *request_get_buffer(struct buffer_user *user,
				       const struct target_request *request)
{
	return unlikely(is_second_half(&request->sqe))
		       ? buffer_get_over_quota(user, request->length)
		       : buffer_get_within_quota(user, request->length);
}

/* A second half waits for a buffer behind its first half if that does, and else before all. */
static inline struct target_request *request_first_half(const struct target_request *request)
{
	return is_second_half(&request->sqe) && request->queue->thread ? request->half.partner
								       : NULL;
}

static inline void request_discard_spilled(void **spilled)
{
	if (unlikely(*spilled)) {
		undumped_free(*spilled);
		*spilled = NULL;
	}
}
