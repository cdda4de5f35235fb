/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A feed of the workers' records that belongs to one client's connection. A method opens it, the
 * client polls it with nvmfx_read_feed, and it ends at the latest with the connection. So nothing
 * piles up for a slow client, and nothing goes on for a dead one.
 */
#pragma once

#include "daemon/rpc/call.h"
#include "daemon/worker/feed.h"
#include "nvme/support/visit.h"

struct rpc_feed;

/* All run on the control thread. */
struct rpc_feed_operations {
	/* Adds to `result` all that feed_next() gives. It may correct "dropped". */
	void (*describe)(struct rpc_feed *feed, json_object *result);

	/* Takes away every pointer by which a worker finds the feed. Runs once. */
	void (*stop)(struct rpc_feed *feed);

	/* Runs when neither a worker nor the client can use the feed any longer. */
	void (*free)(struct rpc_feed *feed);
};

/* Embedded in its owner. */
struct rpc_feed {
	struct feed records; /* a ring for each worker, but none for the control thread */

	const struct rpc_feed_operations *operations;
	struct rpc_service *service;
	struct rpc_caller *caller; /* NULL once it has let go */
	const char *end_reason;	   /* NULL while it runs */
	bool is_quiet;		   /* no worker will add to it again */
	struct worker_visit visit;
	struct mailbox *mailboxes[MAX_WORKERS];
};

/*
 * Gives the feed to the caller of `call`, from within its handler. On failure it fails the call,
 * runs none of the operations and returns false.
 */
bool rpc_feed_open(struct rpc_call *call, struct rpc_feed *feed,
		   const struct rpc_feed_operations *operations, size_t ring_size);

/* Stops the feed, unless it has stopped. The client reads what is left, and then this static text.
 */
void rpc_feed_end(struct rpc_feed *feed, const char *reason);

/* Whether the last record has been taken. */
static inline bool rpc_feed_is_exhausted(const struct rpc_feed *feed)
{
	return feed->is_quiet && feed_is_empty(&feed->records);
}

/* Adds the next batch to `result`, and lets the feed go after the last. */
void rpc_feed_read(struct rpc_feed *feed, json_object *result);

/* For a caller that will read no more. It need not have a feed. */
void rpc_feed_abandon(struct rpc_caller *caller);
