/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Transmit through AF_XDP's ring, with the payload copied to frames. It is summed in the same pass,
 * unless the NIC makes the checksum.
 */
#include "daemon/net/xdp/transmit_ring.h"

#include "daemon/net/engine/checksum.h"
#include "nvme/support/cache_lines.h"
#include "nvme/support/race_hints.h"

#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

#define FRAME_BUDGET 128 /* between flushes */
#define KICK_BUDGET 16	 /* in copy mode, the kernel sends 32 frames for each */

static struct ring_transmitter *from_base(struct transmitter *base)
{
	return container_of(base, struct ring_transmitter, base);
}

void ring_transmitter_flush(struct ring_transmitter *ring)
{
	struct queue_socket *socket = ring->socket;

	/* The kernel returns the frames on the completion ring, to whichever worker looks first. */
	race_hint_release(&socket->queue->completion);
	xsk_ring_prod__submit(&socket->transmit, ring->unsubmitted);
	ring->unsubmitted = 0;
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
	if (unlikely(self->free_count < needed ||
		     xsk_prod_nb_free(&self->socket->transmit, needed) < needed))
		return ring_transmitter_is_stuck(self, now);
	self->full_since = 0;
	return self->unsubmitted < FRAME_BUDGET;
}

static uint32_t frame_room(const struct xsk_queue *queue)
{
	return queue->frame_size - queue->metadata_size;
}

static struct xdp_desc *start_frame(struct ring_transmitter *self)
{
	return ring_transmitter_add(self, self->free_frames[--self->free_count], 0, 0);
}

/* Even a bare ACK asks: mlx5 applies the request of a batch's first packet to all of them. */
static void request_checksum(const struct xsk_queue *queue, struct xdp_desc *first,
			     const struct frame_template *template)
{
	const struct xsk_checksum_request request = {
		.flags = XDP_TXMD_FLAGS_CHECKSUM,
		.start = template->tcp_offset,
		.offset = offsetof(struct tcphdr, th_sum),
	};

	memcpy(queue->frames + first->addr - queue->metadata_size, &request, sizeof(request));
	first->options |= XDP_TX_METADATA;
}

static void add_segment(struct ring_transmitter *self, const struct outbound_flow *flow,
			const struct tcp_output *output)
{
	const struct xsk_queue *queue = self->socket->queue;
	struct xdp_desc *first = start_frame(self), *descriptor = first;
	uint8_t *headers = queue->frames + first->addr;
	uint32_t room = frame_room(queue);
	struct checksum checksum = {0};

	first->len = frame_build_headers(&flow->template, &output->header, output->length, headers);
	for (uint32_t done = 0; done < output->length;) {
		if (descriptor->len == room) {
			descriptor->options = XDP_PKT_CONTD;
			descriptor = start_frame(self);
		}

		const struct iovec part =
			send_queue_peek(flow->payload, output->offset + done,
					MIN(output->length - done, room - descriptor->len));
		uint8_t *copy = queue->frames + descriptor->addr + descriptor->len;

		if (queue->metadata_size)
			payload_copy(copy, part.iov_base, part.iov_len);
		else
			checksum_add_copying(&checksum, copy, part.iov_base, part.iov_len);
		descriptor->len += part.iov_len;
		done += part.iov_len;
	}
	if (queue->metadata_size)
		request_checksum(queue, first, &flow->template);
	else
		frame_finish_checksum(headers + flow->template.tcp_offset, checksum.sum);
	counter_add(&self->base.counters->xdp_tx_frames, 1);
}

static bool send_on_ring(struct transmitter *base, struct outbound_flow *flow, uint64_t now)
{
	struct ring_transmitter *self = from_base(base);
	unsigned frames_per_segment =
		howmany(flow->mtu + FRAME_MAX_HEADER_SIZE, frame_room(self->socket->queue));
	struct tcp_output output;
	bool is_ready;

	while ((is_ready = can_take_segment(self, frames_per_segment, now)) &&
	       outbound_flow_next(flow, 0, now, &output)) {
		if (unlikely(self->full_since))
			counter_add(&base->counters->xdp_tx_dropped, 1);
		else
			add_segment(self, flow, &output);
		flow->transmitted_at = now;
	}
	ring_transmitter_flush(self);
	return is_ready;
}

static void close_transmitter(struct transmitter *base)
{
	free(from_base(base));
}

void ring_transmitter_init(struct ring_transmitter *ring, const struct queue_set *queues,
			   struct worker *worker)
{
	struct queue_socket *socket = queues->sending_sockets[worker->index];
	const struct xsk_queue *queue = socket->queue;
	uint64_t first_frame = queue->receive_frames;

	for (unsigned i = 0; i < worker->index; i++)
		if (queues->sending_sockets[i]->queue == queue)
			first_frame += XSK_TRANSMIT_FRAMES;
	ring->base.counters = &worker->counters;
	ring->socket = socket;
	for (; ring->free_count < XSK_TRANSMIT_FRAMES; ring->free_count++)
		ring->free_frames[ring->free_count] =
			(first_frame + ring->free_count) * queue->frame_size + queue->metadata_size;
}

struct transmitter *ring_transmitter_open(const struct queue_set *queues, struct worker *worker)
{
	if (queues->sending_sockets[worker->index]->queue->pool_offset)
		return pool_transmitter_open(queues, worker);

	struct ring_transmitter *self = cache_lines_alloc_zeroed(sizeof(*self));

	if (!self)
		return NULL;
	ring_transmitter_init(self, queues, worker);
	self->base.send = send_on_ring;
	self->base.close = close_transmitter;
	return &self->base;
}
