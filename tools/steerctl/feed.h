/* SPDX-License-Identifier: BSD-3-Clause */
/* Follows a feed: the records that the daemon's workers make for one client. */
#pragma once

#include "nvme/support/rpc_client.h"

#define FEED_STOP 1

/*
 * Gets each result of nvmfx_read_feed; in the last, "ended" says why. Returns 0, FEED_STOP to have
 * the daemon stop, or an error.
 */
typedef int feed_batch_handler(void *context, json_object *batch, struct error *error);

/*
 * Reads the feed that a call on `client` has started, to its end. SIGINT, SIGTERM and SIGHUP stop
 * it in good order, and a second signal ends the process.
 */
int feed_follow(struct rpc_client *client, feed_batch_handler *handle, void *context,
		struct error *error);

/* feed_follow() does this. Call it earlier if a signal must not end the process before then. */
void feed_catch_signals(void);
