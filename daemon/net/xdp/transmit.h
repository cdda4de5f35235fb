/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One worker's way out on one interface. There are two kinds, and an interface keeps to one, so
 * that nothing reorders a flow:
 *
 *   ring          AF_XDP's transmit ring, a frame at a time. For zero-copy drivers.
 *   super-frames  a packet socket that takes 64 KiB at once, to be cut up by the NIC or the
 *                 kernel. In copy mode, where each ring frame costs microseconds, it is far faster.
 *
 * Both have copied the payload by the end of `flush`, so a buffer is free as soon as
 * it is acknowledged. A frame that cannot be sent is lost, which TCP repairs.
 */
#pragma once

#include "daemon/net/send_queue.h"
#include "daemon/net/xdp/queue_set.h"

struct transmitter;

struct transmitter_ops {
	/* Whether one more segment may be added now. If not, flush and try in the next pass. */
	bool (*is_ready)(struct transmitter *transmitter, uint32_t mtu);
	void (*add)(struct transmitter *transmitter, const struct frame_template *template,
		    const struct tcp_output *output, struct send_queue *payload);

	/* The payload must not change before this. */
	void (*flush)(struct transmitter *transmitter);
	void (*close)(struct transmitter *transmitter);
};

struct transmitter {
	const struct transmitter_ops *ops;
	uint32_t max_length; /* for tcp_engine_output() */
	struct worker_counters *counters;
};

/* Payload comes in pieces of 512 bytes or more, with headers between them. */
#define TRANSMIT_MAX_PIECES (2 * FRAME_MAX_SUPER_PAYLOAD / 512 + 8)

/* Both return NULL with errno set on failure. */
struct transmitter *ring_transmitter_open(const struct queue_set *queues, struct worker *worker);
struct transmitter *super_frame_transmitter_open(unsigned ifindex, struct worker *worker);

/* Loses every frame: for a flow whose interface is gone, which must still notice its timeouts. */
void discarding_transmitter_init(struct transmitter *transmitter, struct worker *worker);
