/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/bench/rings/nic.h"

#include "daemon/net/xdp/compat.h"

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

/* In place of libxdp's: the worker wants something to sleep on. */
int xsk_socket__fd(const struct xsk_socket *xsk)
{
	static int never_ready = -1;

	(void)xsk;
	if (never_ready < 0)
		never_ready = eventfd(0, EFD_CLOEXEC);
	return never_ready;
}

void nic_init(struct nic *nic, uint8_t *memory, unsigned mtu)
{
	nic->fast_path.interface_count = nic->fast_path.worker_count = 1;
	nic->fast_path.interfaces[0] = (struct xdp_interface){
		.name = "memory",
		.mtu = mtu,
		.queue_count = 1,
		.near_count = 1,
		.transmit = XDP_TRANSMIT_RING,
		.zero_copy = true,
		.multi_buffer = true,
		.frame_size = NIC_FRAME_SIZE,
		.queues = &nic->queue,
	};
	nic->queue.interface = &nic->fast_path.interfaces[0];
	nic->queue.frames = memory;
	nic->queue.receive_frames = NIC_RECEIVE_FRAMES;
	nic->queue.transmit_frames = XSK_TRANSMIT_FRAMES;
	nic->queue.sockets = &nic->socket;
	nic->queue.socket_count = 1;
	nic->queue.fill = (struct xsk_ring_prod){RING_IN(fill)};
	nic->queue.completion = (struct xsk_ring_cons){RING_IN(completion)};
	nic->socket.queue = &nic->queue;
	nic->socket.receive = (struct xsk_ring_cons){RING_IN(receive)};
	nic->socket.transmit = (struct xsk_ring_prod){RING_IN(transmit)};
}

uint8_t *nic_store(struct nic *nic, struct nic_packet *packet, const uint8_t *bytes, size_t length)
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

void nic_receive(struct nic *nic, const struct nic_packet *packet)
{
	(void)nic;
	if (receive.producer - receive.consumer + packet->chunk_count > RING_SIZE)
		errx(EXIT_FAILURE, "the worker has stopped receiving");
	for (unsigned i = 0; i < packet->chunk_count; i++)
		receive.entries[receive.producer++ % RING_SIZE] = packet->chunks[i];
	fill.consumer = fill.producer;
}

unsigned nic_transmit(struct nic *nic, struct iovec chunks[NIC_MAX_CHUNKS])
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
