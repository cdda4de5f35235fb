/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Large sends on a kernel socket, with MSG_ZEROCOPY. The kernel reads our pages until it reports
 * the send on the socket's error queue: after the peer's ACK, and after the NIC has let go.
 *
 * So each send has a record, which keeps references to its buffers and a copy of the headers
 * between them. The send queue then drops those bytes at once, as after any other send. Records
 * move with their socket, and go back to the worker that made them to be released.
 */
#pragma once

#include "daemon/net/address.h"
#include "daemon/net/send_queue.h"
#include "daemon/net/stream/sent_sample.h"

enum zero_copy_state {
	ZERO_COPY_UNTRIED,
	ZERO_COPY_AWAITS_REPORT, /* the first one shows whether the route can do without a copy */
	ZERO_COPY_ON,
	ZERO_COPY_OFF
};

/* One connection's. All but `is_allowed` starts anew with each of its sockets. */
struct zero_copy {
	bool is_allowed;
	enum zero_copy_state state;
	uint32_t next_id;    /* as the kernel counts */
	size_t referenced;   /* bytes of the pool */
	struct list records; /* of sends that it has not reported */
};

/* On a zeroed one. */
void zero_copy_init(struct zero_copy *zero_copy);

/* Allows it for a connection, unless its route or the kernel's settings make it unsafe. */
void zero_copy_consider(struct zero_copy *zero_copy, const struct endpoints *endpoints);

bool zero_copy_is_still_allowed(const struct zero_copy *zero_copy);

static inline bool zero_copy_is_pending(const struct zero_copy *zero_copy)
{
	return !list_is_empty(&zero_copy->records);
}

/*
 * Sends from the front of `sends`, and sets `*offered` to how much it tried. Returns as sendmsg()
 * does, or 0 if the caller should send a copy instead.
 */
ssize_t zero_copy_send(struct zero_copy *zero_copy, struct worker *worker, int fd,
		       struct send_queue *sends, size_t *offered);

/* Call after EPOLLERR. Returns whether a report explains that. It may be a sample instead. */
bool zero_copy_take_report(struct zero_copy *zero_copy, struct worker *worker, int fd,
			   struct sent_sample *sample);

/*
 * Closes the socket, and leaves `zero_copy` as new. If sends are pending, their buffers come back
 * when the kernel has let go of them. It goes on sending them, unless it `aborts`.
 */
void zero_copy_close(struct zero_copy *zero_copy, struct worker *worker, int fd, bool aborts);
