/* SPDX-License-Identifier: BSD-3-Clause */
/* Internal: what the two transmitters on AF_XDP's ring share. */
#pragma once

#include "daemon/net/xdp/compat.h"
#include "daemon/net/xdp/transmit.h"
#include "daemon/net/xdp/xsk_queue.h"

/* A ring that stays full this long drops new segments, so that TCP's timeouts reveal the fault. */
#define RING_STUCK_TIME (500 * MILLISECOND)

struct ring_transmitter {
	struct transmitter base;
	struct queue_socket *socket;
	uint64_t full_since; /* 0 while there is room */
	unsigned unsubmitted, free_count;
	uint64_t free_frames[XSK_TRANSMIT_FRAMES];
};

/* Gives it the worker's socket and frames. */
void ring_transmitter_init(struct ring_transmitter *ring, const struct queue_set *queues,
			   struct worker *worker);

/* In zero-copy mode the worker's next pass tells the driver, once for all of its connections. */
void ring_transmitter_flush(struct ring_transmitter *ring);

/* Call when it has no room for a segment. */
static inline bool ring_transmitter_is_stuck(struct ring_transmitter *ring, uint64_t now)
{
	if (!ring->full_since)
		ring->full_since = now;
	return now - ring->full_since >= RING_STUCK_TIME;
}

/* The caller knows that the ring has room. */
static inline struct xdp_desc *ring_transmitter_add(struct ring_transmitter *ring, uint64_t address,
						    uint32_t length, uint32_t options)
{
	struct xsk_ring_prod *transmit = &ring->socket->transmit;
	struct xdp_desc *descriptor = xsk_ring_prod__tx_desc(transmit, transmit->cached_prod++);

	*descriptor = (struct xdp_desc){.addr = address, .len = length, .options = options};
	ring->unsubmitted++;
	return descriptor;
}

struct transmitter *pool_transmitter_open(const struct queue_set *queues, struct worker *worker);
