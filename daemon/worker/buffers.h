/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Shares a worker's pool among its connections, so that exhaustion is back-pressure and one
 * host's stall is not another's.
 *
 * A host can hold some buffers for ever, by not reading or by not answering an R2T. Those are
 * charged to its connection's quota. The quota is small, and grows only while over half of the pool
 * is free.
 *
 * In-capsule data is not charged: it is already in the stream, and cannot wait without blocking all
 * that follows it. The last eighth of the pool is kept for it.
 *
 * When connections wait all the same, a timer reclaims buffers from those whose hosts have stalled.
 */
#pragma once

#include "daemon/worker/worker.h"

/* A connection, as the pool sees it. */
struct buffer_user {
	struct list in_worker, in_waiters;
	struct worker *worker;
	size_t charged; /* bytes that count against its quota */
	size_t on_heap; /* bytes of unsent data that it has moved there */

	/* Buffers may be available again. The user calls buffer_user_wait() if it still has to. */
	void (*retry)(struct buffer_user *user);

	/*
	 * Buffers are short, so a user whose host has stalled should free what it can. If
	 * `others_starve`, a user with no buffer at all is waiting.
	 */
	void (*reclaim)(struct buffer_user *user, bool may_use_heap, bool others_starve);
};

void worker_buffers_init(struct worker *worker);

/* A user may leave one worker and join another while it holds buffers. */
void buffer_user_join(struct buffer_user *user, struct worker *worker);
void buffer_user_leave(struct buffer_user *user);

/* Has `retry` called once, after some buffer has been freed. */
void buffer_user_wait(struct buffer_user *user);

/* Both return NULL if the user must wait. */
void *buffer_get_within_quota(struct buffer_user *user, size_t size);
static inline void *buffer_get_uncharged(struct buffer_user *user, size_t size)
{
	return buffer_pool_get(&user->worker->pool, size);
}

/* Charged, but not limited by the quota. For a command that others wait for, with their buffers. */
void *buffer_get_over_quota(struct buffer_user *user, size_t size);

void buffer_put_charged(struct buffer_user *user, void *buffer, size_t size);
void buffer_put_uncharged(struct buffer_user *user, void *buffer);
