/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The messages between a daemon and its parent, on a Unix socket of sequenced packets. A parent
 * runs the code that it was started with for as long as it lives, so these never change.
 */
#pragma once

#include "nvme/support/error.h"

#include <limits.h>

/* A parent runs a successor with its own arguments, and this one: the link's descriptor. */
#define LINK_OPTION "upgrade-fd"

enum link_message_type {
	/* From a daemon. */
	LINK_NOTIFY = 1, /* `text` is for sd_notify() */
	LINK_SPAWN = 2,	 /* the answer is LINK_SPAWNED or LINK_REFUSED */
	LINK_COMMIT = 3, /* the answer is LINK_COMMITTED or LINK_SUCCESSOR_ENDED */
	LINK_ABORT = 4,	 /* kills the successor */

	/* From the parent. */
	LINK_SPAWNED = 5,	  /* `text` is the program; with a socket that leads to it */
	LINK_REFUSED = 6,	  /* `value` and `text` are an error */
	LINK_SUCCESSOR_ENDED = 7, /* before a commit; `value` is its wait status */
	LINK_PREDECESSOR = 8,	  /* `value` is its pid; with a socket that leads to it */
	LINK_COMMITTED = 9,	  /* to both daemons */
	LINK_PREDECESSOR_ENDED = 10,
};

struct link_message {
	uint32_t type;
	int32_t value;
	char text[PATH_MAX];
};

/* Never blocks. `text` may be NULL, and `fd` -1. Returns 0 or a negative errno. */
int link_send(int link, enum link_message_type type, int value, const char *text, int fd);

/*
 * Never blocks. Returns 0, -EAGAIN, or -EPIPE when the peer has gone. `*fd` is -1 if none came.
 * With a NULL `fd` none is accepted.
 */
int link_receive(int link, struct link_message *message, int *fd);
