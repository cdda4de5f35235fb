/* SPDX-License-Identifier: BSD-3-Clause */
/* Transmit through AF_XDP's ring. The payload is summed in the pass that copies it to a frame. */
#include "daemon/net/engine/checksum.h"
#include "daemon/net/xdp/compat.h"
#include "daemon/net/xdp/transmit.h"
#include "daemon/net/xdp/xsk_queue.h"
#include "nvme/support/cache_lines.h"
#include "nvme/support/race_hints.h"

#include <stdlib.h>

#define FRAME_BUDGET 128 /* between flushes */
#define KICK_BUDGET 16	 /* in copy mode, the kernel sends 32 frames for each */

/* A ring that stays full this long drops new segments, so that TCP's timeouts reveal the fault. */
#define STUCK_TIME (500 * MILLISECOND)

struct ring_transmitter {
	struct transmitter base;
	struct queue_socket *socket;
	uint64_t full_since; /* 0 while there is room */
	uint32_t frame_size;
	unsigned unsubmitted, free_count;
	uint64_t free_frames[XSK_TRANSMIT_FRAMES];
};

static struct ring_transmitter *from_base(struct transmitter *base)
{
	return container_of(base, struct ring_transmitter, base);
}

/* In zero-copy mode the worker's next pass tells the driver, once for all of its connections. */
static void flush(struct ring_transmitter *self)
{
	struct queue_socket *socket = self->socket;

	/* The kernel returns the frames on the completion ring, to whichever worker looks first. */
	race_hint_release(&socket->queue->completion);
	xsk_ring_prod__submit(&socket->transmit, self->unsubmitted);
	self->unsubmitted = 0;
	if (socket->queue->zero_copy)
		return;
	for (unsigned kicks = 0; kicks < KICK_BUDGET && queue_socket_has_unsent_frames(socket);
	     kicks++)
		queue_socket_run_driver(socket, false, false);
}

/* Also true for a stuck ring, which has `full_since` set and drops the segment. */
static bool can_take_segment(struct ring_transmitter *self, unsigned needed, uint64_t now)
{
	/* Reclaim at the start of each batch too, so that the same few frames stay in the cache. */
	if (self->free_count < needed ||
	    (!self->unsubmitted && self->free_count < XSK_TRANSMIT_FRAMES))
		self->free_count +=
			xsk_queue_reclaim(self->socket->queue, self->free_frames + self->free_count,
					  XSK_TRANSMIT_FRAMES - self->free_count);
	if (likely(self->free_count >= needed &&
		   xsk_prod_nb_free(&self->socket->transmit, needed) >= needed)) {
		self->full_since = 0;
		return self->unsubmitted < FRAME_BUDGET;
	}
	if (!self->full_since)
		self->full_since = now;
	return now - self->full_since >= STUCK_TIME;
}

static struct xdp_desc *start_frame(struct ring_transmitter *self)
{
	uint32_t position = 0;

	xsk_ring_prod__reserve(&self->socket->transmit, 1, &position);

	struct xdp_desc *descriptor = xsk_ring_prod__tx_desc(&self->socket->transmit, position);

	*descriptor = (struct xdp_desc){.addr = self->free_frames[--self->free_count]};
	self->unsubmitted++;
	return descriptor;
}

static void add_segment(struct ring_transmitter *self, const struct outbound_flow *flow,
			const struct tcp_output *output)
{
	struct xdp_desc *descriptor = start_frame(self);
	uint8_t *frames = self->socket->queue->frames, *headers = frames + descriptor->addr;
	struct checksum checksum = {0};

	descriptor->len =
		frame_build_headers(&flow->template, &output->header, output->length, headers);
	for (uint32_t done = 0; done < output->length;) {
		if (descriptor->len == self->frame_size) {
			descriptor->options = XDP_PKT_CONTD;
			descriptor = start_frame(self);
		}

		const struct iovec part = send_queue_peek(
			flow->payload, output->offset + done,
			MIN(output->length - done, self->frame_size - descriptor->len));

		checksum_add_copying(&checksum, frames + descriptor->addr + descriptor->len,
				     part.iov_base, part.iov_len);
		descriptor->len += part.iov_len;
		done += part.iov_len;
	}
	frame_finish_checksum(headers + flow->template.tcp_offset, checksum.sum);
	counter_add(&self->base.counters->xdp_tx_frames, 1);
}

static bool send_on_ring(struct transmitter *base, struct outbound_flow *flow, uint64_t now)
{
	struct ring_transmitter *self = from_base(base);
	unsigned frames_per_segment = howmany(flow->mtu + FRAME_MAX_HEADER_SIZE, self->frame_size);
	struct tcp_output output;
	bool is_ready;

	while ((is_ready = can_take_segment(self, frames_per_segment, now)) &&
	       tcp_engine_output(flow->engine, 0, now, &output)) {
		if (unlikely(self->full_since))
			counter_add(&base->counters->xdp_tx_dropped, 1);
		else
			add_segment(self, flow, &output);
		flow->transmitted_at = now;
	}
	flush(self);
	return is_ready;
}

static void close_transmitter(struct transmitter *base)
{
	free(from_base(base));
}

struct transmitter *ring_transmitter_open(const struct queue_set *queues, struct worker *worker)
{
	struct queue_socket *socket = queues->sending_sockets[worker->index];
	uint64_t first_frame = socket->queue->receive_frames;
	struct ring_transmitter *self = cache_lines_alloc_zeroed(sizeof(*self));

	if (!self)
		return NULL;
	for (unsigned i = 0; i < worker->index; i++)
		if (queues->sending_sockets[i]->queue == socket->queue)
			first_frame += XSK_TRANSMIT_FRAMES;
	self->base = (struct transmitter){send_on_ring, close_transmitter, &worker->counters};
	self->socket = socket;
	self->frame_size = socket->queue->frame_size;
	for (; self->free_count < XSK_TRANSMIT_FRAMES; self->free_count++)
		self->free_frames[self->free_count] =
			(first_frame + self->free_count) * self->frame_size;
	return &self->base;
}
