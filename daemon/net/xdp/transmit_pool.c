/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Transmit through AF_XDP's ring, with descriptors that point into the worker's pool. The only pass
 * over a read's data is its checksum, and zeros need none. Headers and other small pieces are
 * copied, end to end, into the current frame.
 *
 * An ACK does not prove that the NIC has finished with a buffer, since a retransmission may still
 * be in the ring, and a connection can end without one. So the transmitter has references of its
 * own. It is the queue's only sender, and a zero-copy driver completes descriptors in order, so a
 * count of completions says which buffers and frames are free.
 */
#include "daemon/net/engine/checksum.h"
#include "daemon/net/xdp/transmit_ring.h"
#include "daemon/worker/buffer_references.h"
#include "nvme/support/cache_lines.h"
#include "nvme/support/log.h"

#include <stdlib.h>

#define FRAME_SIZE BUFFER_PAGE_SIZE /* no descriptor may cross a multiple of this */
#define DESCRIPTOR_BUDGET 256	    /* between flushes */
#define MIN_UNCOPIED 512	    /* a descriptor costs the NIC more than a shorter copy */

#define MAX_IN_USE (2 * XSK_POOL_DESCRIPTORS) /* one for each descriptor, and for each frame */

/* Completions are normally found by the next send. This is for the last before a pause. */
#define RECLAIM_DELAY (50 * MILLISECOND)

/* A buffer or a frame that the NIC may read until it has completed `until` descriptors. */
struct in_use {
	void *buffer; /* NULL for a frame */
	uint32_t frame, until;
};

struct pool_transmitter {
	struct ring_transmitter ring;
	struct worker *worker;
	uint8_t *frames;
	uint64_t pool_offset;
	unsigned packet_descriptors; /* the most that the driver takes */

	uint32_t zero_frame;
	uint32_t copy_at, copy_end; /* what is left of the current frame */

	uint32_t completed;
	uint32_t first_in_use, end_in_use; /* these run freely */
	struct in_use *last_buffer;	   /* NULL once it has been released */
	struct loop_timer reclaim_timer;
	struct in_use in_use[MAX_IN_USE];
};

static struct pool_transmitter *from_base(struct transmitter *base)
{
	return container_of(base, struct pool_transmitter, ring.base);
}

static uint32_t descriptors_added(const struct pool_transmitter *self)
{
	return self->ring.socket->transmit.cached_prod;
}

/* What the NIC has yet to read. */

static struct in_use *add_in_use(struct pool_transmitter *self, void *buffer, uint32_t frame)
{
	struct in_use *entry = &self->in_use[self->end_in_use++ % MAX_IN_USE];

	*entry = (struct in_use){buffer, frame, descriptors_added(self)};
	return entry;
}

static void reclaim(struct pool_transmitter *self)
{
	struct xsk_ring_cons *completion = &self->ring.socket->queue->completion;
	uint32_t position, count = xsk_ring_cons__peek(completion, XSK_POOL_DESCRIPTORS, &position);

	if (!count)
		return;
	xsk_ring_cons__release(completion, count);
	self->completed += count;
	for (; self->first_in_use != self->end_in_use; self->first_in_use++) {
		const struct in_use *entry = &self->in_use[self->first_in_use % MAX_IN_USE];

		if ((int32_t)(entry->until - self->completed) > 0)
			return;
		if (entry == self->last_buffer)
			self->last_buffer = NULL;
		if (entry->buffer)
			buffer_unref(self->worker, entry->buffer);
		else
			self->ring.free_frames[self->ring.free_count++] = entry->frame;
	}
	self->first_in_use = self->end_in_use = 0; /* to stay in the cache */
}

static void reclaim_later(struct pool_transmitter *self, uint64_t now)
{
	if (self->last_buffer)
		loop_timer_set(&self->worker->loop, &self->reclaim_timer, now + RECLAIM_DELAY);
}

static void reclaim_after_pause(struct loop_timer *timer)
{
	struct pool_transmitter *self = container_of(timer, struct pool_transmitter, reclaim_timer);

	reclaim(self);
	reclaim_later(self, self->worker->loop.now);
}

/* Building a packet. */

struct packet {
	struct xdp_desc *last;
	bool last_is_copy;
	unsigned descriptors_left;
	struct checksum checksum;
};

/* The most descriptors, or new frames, that a copy of `length` bytes takes. */
static unsigned frames_to_copy(uint32_t length)
{
	return length ? howmany(length, FRAME_SIZE) + 1 : 0;
}

static void add_descriptor(struct pool_transmitter *self, struct packet *packet, uint64_t address,
			   uint32_t length, bool is_copy)
{
	packet->last = ring_transmitter_add(&self->ring, address, length, XDP_PKT_CONTD);
	packet->last_is_copy = is_copy;
	packet->descriptors_left--;
}

static void change_frame(struct pool_transmitter *self)
{
	add_in_use(self, NULL, self->copy_end - FRAME_SIZE);
	self->copy_at = self->ring.free_frames[--self->ring.free_count];
	self->copy_end = self->copy_at + FRAME_SIZE;
}

/* Each of these three adds up to `length` bytes, and returns how many. */

static uint32_t add_copy(struct pool_transmitter *self, struct packet *packet, const uint8_t *bytes,
			 uint32_t length)
{
	if (unlikely(self->copy_at == self->copy_end)) {
		change_frame(self);
		packet->last_is_copy = false;
	}
	if (!packet->last_is_copy)
		add_descriptor(self, packet, self->copy_at, 0, true);
	length = MIN(length, self->copy_end - self->copy_at);
	checksum_add_copying(&packet->checksum, self->frames + self->copy_at, bytes, length);
	packet->last->len += length;
	self->copy_at += length;
	return length;
}

static uint32_t add_zeros(struct pool_transmitter *self, struct packet *packet, uint32_t length)
{
	add_descriptor(self, packet, self->zero_frame, length, false);
	packet->checksum.length += length;
	return length;
}

static uint32_t add_from_pool(struct pool_transmitter *self, struct packet *packet, void *buffer,
			      const uint8_t *bytes, uint32_t length)
{
	add_descriptor(self, packet, self->pool_offset + (bytes - self->worker->pool.base), length,
		       false);
	checksum_add(&packet->checksum, bytes, length);
	if (self->last_buffer && self->last_buffer->buffer == buffer) {
		self->last_buffer->until = descriptors_added(self);
	} else {
		buffer_ref(self->worker, buffer);
		self->last_buffer = add_in_use(self, buffer, 0);
	}
	return length;
}

/* Adds the start of `piece`, from `skip`. The packet needs `left` more bytes. */
static uint32_t add_part(struct pool_transmitter *self, struct packet *packet,
			 const struct send_piece *piece, size_t skip, uint32_t left)
{
	const uint8_t *bytes = piece->bytes + skip;
	uint32_t length = MIN(piece->length - skip, left);

	if (piece->kind == SEND_PIECE_ZEROS)
		length = MIN(length, FRAME_SIZE);
	else if (send_piece_is_in_buffer(piece))
		length = MIN(length, FRAME_SIZE - (uintptr_t)bytes % FRAME_SIZE);
	/* Enough descriptors must stay for a copy of all the rest. */
	if (length >= MIN_UNCOPIED && packet->descriptors_left > frames_to_copy(left - length)) {
		if (piece->kind == SEND_PIECE_ZEROS)
			return add_zeros(self, packet, length);
		if (send_piece_is_in_buffer(piece) && buffer_may_ref(self->worker) &&
		    buffer_pool_owns(&self->worker->pool, bytes))
			return add_from_pool(self, packet, piece->allocation, bytes, length);
	}
	return add_copy(self, packet, bytes, length);
}

static void add_segment(struct pool_transmitter *self, const struct outbound_flow *flow,
			const struct tcp_output *output)
{
	struct packet packet = {.descriptors_left = self->packet_descriptors};

	self->copy_at = align_up(self->copy_at, CACHE_LINE);
	if (self->copy_end - self->copy_at < FRAME_MAX_HEADER_SIZE)
		change_frame(self);

	uint8_t *headers = self->frames + self->copy_at;
	uint32_t size =
		frame_build_headers(&flow->template, &output->header, output->length, headers);

	add_descriptor(self, &packet, self->copy_at, size, true);
	self->copy_at += size;
	for (uint32_t done = 0; done < output->length;) {
		size_t skip;
		const struct send_piece *piece =
			send_queue_find(flow->payload, output->offset + done, &skip);

		done += add_part(self, &packet, piece, skip, output->length - done);
	}
	packet.last->options = 0;
	frame_finish_checksum(headers + flow->template.tcp_offset, packet.checksum.sum);
	counter_add(&self->ring.base.counters->xdp_tx_frames, 1);
}

/* Sending. */

/* A packet cannot take more new frames than descriptors. */
static bool has_room(const struct pool_transmitter *self)
{
	return self->ring.free_count >= self->packet_descriptors &&
	       descriptors_added(self) - self->completed + self->packet_descriptors <=
		       XSK_POOL_DESCRIPTORS;
}

/* Also true for a stuck ring, which has `full_since` set and drops the segment. */
static bool can_take_segment(struct pool_transmitter *self, uint64_t now)
{
	if (unlikely(!has_room(self)))
		return ring_transmitter_is_stuck(&self->ring, now);
	self->ring.full_since = 0;
	return self->ring.unsubmitted < DESCRIPTOR_BUDGET;
}

static bool send_from_pool(struct transmitter *base, struct outbound_flow *flow, uint64_t now)
{
	struct pool_transmitter *self = from_base(base);
	struct tcp_output output;
	bool is_ready;

	reclaim(self);
	while ((is_ready = can_take_segment(self, now)) &&
	       outbound_flow_next(flow, 0, now, &output)) {
		if (unlikely(self->ring.full_since))
			counter_add(&base->counters->xdp_tx_dropped, 1);
		else
			add_segment(self, flow, &output);
		flow->transmitted_at = now;
	}
	ring_transmitter_flush(&self->ring);
	reclaim_later(self, now);
	return is_ready;
}

/* The end. */

/* Buffers that were still in the ring when its interface went out of service. It is in the pool. */
struct abandoned {
	struct loop_timer timer;
	struct worker *worker;
	unsigned count;
	void *buffers[];
};

static void release_abandoned(struct loop_timer *timer)
{
	struct abandoned *abandoned = container_of(timer, struct abandoned, timer);
	struct worker *worker = abandoned->worker;

	for (unsigned i = 0; i < abandoned->count; i++)
		buffer_unref(worker, abandoned->buffers[i]);
	buffer_pool_put(&worker->pool, abandoned);
}

static struct loop_timer *stop(struct transmitter *base)
{
	struct pool_transmitter *self = from_base(base);
	struct worker *worker = self->worker;

	loop_timer_cancel(&self->reclaim_timer);
	reclaim(self);
	if (!self->last_buffer)
		return NULL;

	struct abandoned *abandoned = buffer_pool_get(
		&worker->pool,
		sizeof(*abandoned) + (self->end_in_use - self->first_in_use) * sizeof(void *));

	if (!abandoned) {
		log_warning("%s: core %d cannot get back the buffers that the NIC had not sent",
			    self->ring.socket->queue->interface_name, worker->core);
		return NULL;
	}
	*abandoned = (struct abandoned){.worker = worker};
	for (uint32_t i = self->first_in_use; i != self->end_in_use; i++)
		if (self->in_use[i % MAX_IN_USE].buffer)
			abandoned->buffers[abandoned->count++] =
				self->in_use[i % MAX_IN_USE].buffer;
	loop_timer_init(&abandoned->timer, release_abandoned);
	return &abandoned->timer;
}

/* The timer is still armed only if the worker has ended. */
static void close_transmitter(struct transmitter *base)
{
	loop_timer_cancel(&from_base(base)->reclaim_timer);
	free(from_base(base));
}

struct transmitter *pool_transmitter_open(const struct queue_set *queues, struct worker *worker)
{
	struct pool_transmitter *self = cache_lines_alloc_zeroed(sizeof(*self));

	if (!self)
		return NULL;

	struct ring_transmitter *ring = &self->ring;

	ring_transmitter_init(ring, queues, worker);
	ring->base.send = send_from_pool;
	ring->base.stop = stop;
	ring->base.close = close_transmitter;
	self->worker = worker;
	self->frames = ring->socket->queue->frames;
	self->pool_offset = ring->socket->queue->pool_offset;
	self->packet_descriptors = queues->packet_descriptors;
	/* The kernel wants all of a UMEM writable, but nothing ever writes to this frame. */
	self->zero_frame = ring->free_frames[--ring->free_count];
	self->copy_at = ring->free_frames[--ring->free_count];
	self->copy_end = self->copy_at + FRAME_SIZE;
	loop_timer_init(&self->reclaim_timer, reclaim_after_pause);
	return &ring->base;
}
