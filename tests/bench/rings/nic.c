/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/bench/rings/nic.h"

#include "daemon/net/xdp/compat.h"
#include "daemon/net/xdp/xdp_worker.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#define HEADROOM 256 /* XDP's */

#define RING_IN(memory)                                                                            \
	.mask = NIC_RING_SIZE - 1, .size = NIC_RING_SIZE, .producer = &(memory).producer,          \
	.consumer = &(memory).consumer, .ring = (memory).entries, .flags = &(memory).flags

static void init_queue(struct nic_queue *queue, struct queue_socket *socket, uint8_t *frames,
		       const struct worker *worker)
{
	queue->xsk = (struct xsk_queue){
		.interface_name = "memory",
		.zero_copy = true,
		.frame_size = NIC_FRAME_SIZE,
		.receive_frames = NIC_RECEIVE_FRAMES,
		.transmit_frames = XSK_TRANSMIT_FRAMES,
		.pool_offset = worker->pool.base - frames,
		.state = &queue->state,
		.fill = {RING_IN(queue->fill)},
		.completion = {RING_IN(queue->completion)},
	};
	queue->xsk.frames = frames;
	*socket = (struct queue_socket){
		.queue = &queue->xsk,
		.worker = worker->index,
		.receive = {RING_IN(queue->receive)},
		.transmit = {RING_IN(queue->transmit)},
		.watch.fd = eventfd(0, EFD_CLOEXEC), /* the worker wants something to sleep on */
	};
}

void nic_init(struct memory_nic *nic, uint8_t *memory, struct worker *workers, unsigned count)
{
	struct xdp_attachment *attachment = &nic->fast_path.interfaces[0].attachment;

	attachment->queues = (struct queue_set){.sockets = nic->sockets,
						.socket_count = count,
						.packet_descriptors = NIC_MAX_CHUNKS};
	for (unsigned i = 0; i < count; i++) {
		init_queue(&nic->queues[i], &nic->sockets[i], memory + i * NIC_MEMORY_SIZE,
			   &workers[i]);
		attachment->queues.sending_sockets[i] = &nic->sockets[i];
	}
	for (unsigned i = 0; i < count; i++) {
		attachment->transmitters[i] =
			ring_transmitter_open(&attachment->queues, &workers[i]);
		if (!attachment->transmitters[i])
			err(EXIT_FAILURE, "cannot make a transmitter");
		xdp_worker_add_interface(workers[i].xdp, attachment);
	}
}

uint8_t *nic_store(struct nic_queue *queue, struct nic_packet *packet, const uint8_t *bytes,
		   size_t length)
{
	packet->chunk_count = 0;
	for (size_t done = 0; done < length;) {
		if (queue->frames_used == NIC_RECEIVE_FRAMES)
			return NULL;

		struct xdp_desc *chunk = &packet->chunks[packet->chunk_count++];

		chunk->addr = (uint64_t)queue->frames_used++ * NIC_FRAME_SIZE + HEADROOM;
		chunk->len = MIN(length - done, NIC_FRAME_SIZE - HEADROOM);
		memcpy(queue->xsk.frames + chunk->addr, bytes + done, chunk->len);
		done += chunk->len;
		chunk->options = done < length ? XDP_PKT_CONTD : 0;
	}
	return queue->xsk.frames + packet->chunks[0].addr;
}

void nic_receive(struct nic_queue *queue, const struct nic_packet *packet)
{
	if (queue->receive.producer - queue->receive.consumer + packet->chunk_count > NIC_RING_SIZE)
		errx(EXIT_FAILURE, "the worker has stopped receiving");
	for (unsigned i = 0; i < packet->chunk_count; i++)
		queue->receive.entries[queue->receive.producer++ % NIC_RING_SIZE] =
			packet->chunks[i];
	queue->fill.consumer = queue->fill.producer;
}

unsigned nic_transmit(struct nic_queue *queue, struct iovec chunks[NIC_MAX_CHUNKS])
{
	uint64_t *completed = (uint64_t *)queue->completion.entries;
	unsigned count = 0;

	while (queue->transmit.consumer != queue->transmit.producer && count < NIC_MAX_CHUNKS) {
		const struct xdp_desc *chunk =
			&queue->transmit.entries[queue->transmit.consumer++ % NIC_RING_SIZE];

		chunks[count++] = (struct iovec){queue->xsk.frames + chunk->addr, chunk->len};
		completed[queue->completion.producer++ % NIC_RING_SIZE] = chunk->addr;
		if (!(chunk->options & XDP_PKT_CONTD))
			break;
	}
	return count;
}
