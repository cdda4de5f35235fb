/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A transmitter sends one worker's frames on one interface. There are two kinds, and an interface
 * uses only one, so that a flow's frames stay in order:
 *
 *   ring          AF_XDP's transmit ring, a frame at a time. For zero-copy drivers.
 *   super-frames  A packet socket that takes 64 KiB at once, which the NIC or the kernel segments.
 *                 It is far faster in copy mode, where each ring frame costs microseconds.
 *
 * The ring sends from the pool where the NIC can, and keeps references to those buffers. Otherwise
 * the payload is copied. A frame that cannot be sent is dropped, and TCP retransmits it.
 */
#pragma once

#include "daemon/net/engine/engine.h"
#include "daemon/net/send_queue.h"
#include "daemon/net/xdp/queue_set.h"

/* What a qdisc and its filters know a packet by. The ring bypasses them. */
struct traffic_class {
	uint32_t priority, mark;
};

/* What a transmitter needs of a lifted flow. */
struct outbound_flow {
	struct tcp_engine *engine;
	struct send_queue *payload;
	struct frame_template template;
	uint32_t mtu;
	struct traffic_class class;
	uint64_t transmitted_at; /* when a transmitter last took a segment */
	void (*observe)(struct outbound_flow *flow, const struct tcp_output *output); /* or NULL */
};

/* As tcp_engine_output(). Every transmitter takes segments from here, so that a tap sees them. */
static ALWAYS_INLINE bool outbound_flow_next(struct outbound_flow *flow, uint32_t max_length,
					     uint64_t now, struct tcp_output *output)
{
	if (!tcp_engine_output(flow->engine, max_length, now, output))
		return false;
	if (unlikely(flow->observe))
		flow->observe(flow, output);
	return true;
}

struct transmitter {
	/* Sends the engine's output. Returns false if it ran out of room, so more may remain. */
	bool (*send)(struct transmitter *transmitter, struct outbound_flow *flow, uint64_t now);

	/*
	 * On its worker's thread, unless that has ended, before `close`. May be NULL. Returns NULL,
	 * or a timer that releases buffers: the worker must set it once the NIC can no longer read
	 * them.
	 */
	struct loop_timer *(*stop)(struct transmitter *transmitter);
	void (*close)(struct transmitter *transmitter);
	struct worker_counters *counters;
};

/* Both return NULL with errno set on failure. */
struct transmitter *ring_transmitter_open(const struct queue_set *queues, struct worker *worker);
struct transmitter *super_frame_transmitter_open(unsigned ifindex, struct worker *worker);

/*
 * For super-frames, `send` only gathers frames, of any number of flows. They point into the flows'
 * send queues, which must not change until the flush. Both take any transmitter, or NULL.
 */
bool transmitter_gathers(const struct transmitter *transmitter);
void transmitter_flush(struct transmitter *transmitter);
