/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Shares a worker's pool, so that exhaustion is back-pressure on whoever caused it.
 *
 * Holders. A buffer is always waiting for one party, which may keep it for ever. That of a read is
 * held by the device and then by the host, until it has taken the answer. That of a write is held
 * by the host, until the data has come, and then by the device. Each host and each device has an
 * account of what it holds, and a command gets a buffer only while both of its parties are within
 * their share. So a hung device uses up its own share and not its hosts', and a stalled host not
 * its devices'. Shares shrink in steps as the pool empties, which leaves room for those who come
 * later. One connection may use half of its host's share, which leaves room for its siblings.
 * A host's reads in one device count against it in advance, since they may all end at once.
 *
 * Data in the stream. In-capsule data cannot wait without stopping all that follows it. It has
 * accounts of its own, so it never waits for buffers whose release needs more input.
 *
 * Waiters. A claim that is refused waits at the account that refused it, and the waiters there take
 * turns. Only the first is looked at when buffers come back, so a thousand cost no more than one.
 * It takes all that it may in its turn.
 *
 * Passes. A host may start only so many bytes in one pass of the loop, since every other host's
 * next command waits for the end of that pass.
 *
 * Stalls. While anybody waits, a timer has connections whose hosts have stalled give up what they
 * can, and closes them if that is all that helps.
 *
 * Moves. Accounts belong to the pool, and a buffer stays charged there wherever its user goes.
 */
#pragma once

#include "daemon/worker/worker.h"

/* A connection, as the pool sees it. */
struct buffer_user {
	struct list in_worker;
	struct worker *worker;
	uintptr_t host;	   /* the same for all of a host's connections; even */
	size_t held;	   /* bytes that wait for its host */
	size_t held_input; /* those of them that are for data in the stream */
	size_t on_heap;	   /* bytes of unsent data that it has moved there */
	bool may_refer;	   /* it may keep buffers that are not in `held`: see buffer_references.h */
	struct list waiters; /* for its other buffers to come back */

	/*
	 * Buffers are short, so a user whose host has stalled should free what it can. If
	 * `others_starve`, what it holds keeps another connection from getting any.
	 */
	void (*reclaim)(struct buffer_user *user, bool may_use_heap, bool others_starve);
};

enum buffer_purpose {
	BUFFER_FOR_ANSWER,
	BUFFER_FOR_FETCH, /* of data that the host sends only when asked */

	/* For data that the host has sent already. */
	BUFFER_FOR_INPUT,
	BUFFER_FOR_URGENT_INPUT, /* data that has buffers already is behind it in the stream */

	/* For a write that another waits for with its buffer. No share limits it. */
	BUFFER_FOR_PARTNER,
};

struct buffer_claim {
	uintptr_t device; /* the same for all that hang together; even */
	uint32_t size;
	enum buffer_purpose purpose;
};

struct buffer_waiter {
	struct list in_waiters;
	struct buffer_waiters *waits_at; /* while it is linked */
	struct buffer_user *user;
	struct buffer_claim claim;
	bool is_counted; /* in `buffer_waits` */

	/* Its turn has come. It is no longer linked, and should call buffer_get() again. */
	void (*retry)(struct buffer_waiter *waiter);
};

/* Returns 0 or -ENOMEM. Destroying is harmless after a failure, and on a zeroed worker. */
int worker_buffers_init(struct worker *worker);
void worker_buffers_destroy(struct worker *worker);

/* How many bytes one host may start in a pass. It is less while the worker has other hosts. */
size_t worker_pass_budget(const struct worker *worker);

/* A user may leave one worker and join another while it holds buffers. Cancel its waiters first. */
void buffer_user_join(struct buffer_user *user, struct worker *worker);
void buffer_user_leave(struct buffer_user *user);

void buffer_waiter_init(struct buffer_waiter *waiter, struct buffer_user *user,
			void (*retry)(struct buffer_waiter *waiter));

/* Harmless if it is not waiting. */
void buffer_waiter_cancel(struct buffer_waiter *waiter);

static inline bool buffer_waiter_is_waiting(const struct buffer_waiter *waiter)
{
	return list_is_linked(&waiter->in_waiters);
}

/* Returns NULL if the claim must wait. Then `waiter`, unless it is NULL, does so. */
void *buffer_get(struct buffer_user *user, struct buffer_claim claim, struct buffer_waiter *waiter);
void buffer_put(struct buffer_user *user, void *buffer);

/* The first holder has done its part. Each is called at most once for a buffer. */
void buffer_pass_to_host(struct buffer_user *user, void *buffer);
void buffer_pass_to_device(struct buffer_user *user, void *buffer);

/* For RDMA's receives, which have a limit of their own. After NULL, `waiter` waits. */
void *buffer_get_uncharged(struct buffer_waiter *waiter, uint32_t size);

/* Moves the charge to an uncharged buffer of the same size and pool. */
void buffer_move_charge(struct buffer_user *user, void *from, void *to);
