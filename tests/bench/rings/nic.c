/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/bench/rings/nic.h"

#include "daemon/net/xdp/compat.h"
#include "daemon/net/xdp/xdp_worker.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#define RING_SIZE 2048
#define HEADROOM 256 /* XDP's */

struct ring_memory {
	_Alignas(CACHE_LINE) uint32_t producer;
	_Alignas(CACHE_LINE) uint32_t consumer;
	_Alignas(CACHE_LINE) uint32_t flags;
	_Alignas(CACHE_LINE) struct xdp_desc entries[RING_SIZE];
};

static struct ring_memory receive, fill, transmit, completion;

#define RING_IN(memory)                                                                            \
	.mask = RING_SIZE - 1, .size = RING_SIZE, .producer = &(memory).producer,                  \
	.consumer = &(memory).consumer, .ring = (memory).entries, .flags = &(memory).flags

void nic_init(struct memory_nic *nic, uint8_t *memory, struct worker *worker)
{
	static struct xdp_queue_state state;
	struct xdp_attachment *attachment = &nic->fast_path.interfaces[0].attachment;

	nic->queue = (struct xsk_queue){
		.interface_name = "memory",
		.zero_copy = true,
		.frame_size = NIC_FRAME_SIZE,
		.receive_frames = NIC_RECEIVE_FRAMES,
		.transmit_frames = XSK_TRANSMIT_FRAMES,
		.state = &state,
		.fill = {RING_IN(fill)},
		.completion = {RING_IN(completion)},
	};
	nic->queue.frames = memory;
	nic->socket = (struct queue_socket){
		.queue = &nic->queue,
		.receive = {RING_IN(receive)},
		.transmit = {RING_IN(transmit)},
		.watch.fd = eventfd(0, EFD_CLOEXEC), /* the worker wants something to sleep on */
	};
	attachment->queues = (struct queue_set){
		.sockets = &nic->socket, .socket_count = 1, .sending_sockets = {&nic->socket}};
	attachment->transmitters[0] = ring_transmitter_open(&attachment->queues, worker);
	if (!attachment->transmitters[0])
		err(EXIT_FAILURE, "cannot make a transmitter");
	xdp_worker_add_interface(worker->xdp, attachment);
}

uint8_t *nic_store(struct memory_nic *nic, struct nic_packet *packet, const uint8_t *bytes,
		   size_t length)
{
	packet->chunk_count = 0;
	for (size_t done = 0; done < length;) {
		if (nic->frames_used == NIC_RECEIVE_FRAMES)
			return NULL;

		struct xdp_desc *chunk = &packet->chunks[packet->chunk_count++];

		chunk->addr = (uint64_t)nic->frames_used++ * NIC_FRAME_SIZE + HEADROOM;
		chunk->len = MIN(length - done, NIC_FRAME_SIZE - HEADROOM);
		memcpy(nic->queue.frames + chunk->addr, bytes + done, chunk->len);
		done += chunk->len;
		chunk->options = done < length ? XDP_PKT_CONTD : 0;
	}
	return nic->queue.frames + packet->chunks[0].addr;
}

void nic_receive(struct memory_nic *nic, const struct nic_packet *packet)
{
	(void)nic;
	if (receive.producer - receive.consumer + packet->chunk_count > RING_SIZE)
		errx(EXIT_FAILURE, "the worker has stopped receiving");
	for (unsigned i = 0; i < packet->chunk_count; i++)
		receive.entries[receive.producer++ % RING_SIZE] = packet->chunks[i];
	fill.consumer = fill.producer;
}

unsigned nic_transmit(struct memory_nic *nic, struct iovec chunks[NIC_MAX_CHUNKS])
{
	uint64_t *completed = (uint64_t *)completion.entries;
	unsigned count = 0;

	while (transmit.consumer != transmit.producer && count < NIC_MAX_CHUNKS) {
		const struct xdp_desc *chunk = &transmit.entries[transmit.consumer++ % RING_SIZE];

		chunks[count++] = (struct iovec){nic->queue.frames + chunk->addr, chunk->len};
		completed[completion.producer++ % RING_SIZE] = chunk->addr;
		if (!(chunk->options & XDP_PKT_CONTD))
			break;
	}
	return count;
}
