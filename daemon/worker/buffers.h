/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Shares a worker's pool among its connections, so that exhaustion is back-pressure and one
 * host's stall is not another's.
 *
 * A buffer that a host can hold for ever (by not reading, or not answering an R2T) is rationed. A
 * connection may always have a small allowance, and more only while the pool is over half free.
 * The last eighth is kept for data that is already in the stream: that cannot wait without
 * blocking what follows it, and its buffers come back as soon as that data is in. When buffers run
 * short all the same, those who hold some are asked to yield.
 */
#pragma once

#include "daemon/worker/worker.h"

struct buffer_user {
	struct list in_worker, in_waiters;
	struct worker *worker;
	size_t held;	/* rationed bytes */
	size_t on_heap; /* bytes that it has spilled there */

	/* Buffers may be available again. The user calls buffer_user_wait() if it still has to. */
	void (*retry)(struct buffer_user *user);

	/* Buffers are short. If the user's host has stalled, it should let go of what it can. */
	void (*yield)(struct buffer_user *user, bool may_spill, bool others_starve);
};

void worker_buffers_init(struct worker *worker);

/* A user may leave one worker and join another while it holds buffers. */
void buffer_user_join(struct buffer_user *user, struct worker *worker);
void buffer_user_leave(struct buffer_user *user);
void buffer_user_wait(struct buffer_user *user);

/* Both return NULL if the user must wait. */
void *buffer_get_within_quota(struct buffer_user *user, size_t size);
static inline void *buffer_get_uncharged(struct buffer_user *user, size_t size)
{
	return buffer_pool_get(&user->worker->pool, size);
}

/* Counts against the ration but is not bound by it: for what lets held buffers go. */
void *buffer_get_over_quota(struct buffer_user *user, size_t size);

void buffer_put_charged(struct buffer_user *user, void *buffer, size_t size);
void buffer_put_uncharged(struct buffer_user *user, void *buffer);
