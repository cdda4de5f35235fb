/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A zero-copy NIC in plain memory. Each worker has a queue: AF_XDP's four rings and their frames.
 * As with ice and i40e, a packet may have eight descriptors, and those may point into the pool.
 */
#pragma once

#include "daemon/net/xdp/fast_path.h"
#include "daemon/net/xdp/xsk_queue.h"

#define NIC_FRAME_SIZE 4096
#define NIC_RECEIVE_FRAMES 2048
#define NIC_MEMORY_SIZE ((size_t)(NIC_RECEIVE_FRAMES + XSK_TRANSMIT_FRAMES) * NIC_FRAME_SIZE)
#define NIC_MAX_CHUNKS 8
#define MEMORY_NIC_QUEUES 2
#define NIC_RING_SIZE 2048

struct ring_memory {
	_Alignas(CACHE_LINE) uint32_t producer;
	_Alignas(CACHE_LINE) uint32_t consumer;
	_Alignas(CACHE_LINE) uint32_t flags;
	_Alignas(CACHE_LINE) struct xdp_desc entries[NIC_RING_SIZE];
};

struct nic_queue {
	struct xsk_queue xsk;
	struct xdp_queue_state state;
	struct ring_memory receive, fill, transmit, completion;
	uint32_t frames_used;
};

struct memory_nic {
	struct fast_path fast_path;
	struct nic_queue queues[MEMORY_NIC_QUEUES];
	struct queue_socket sockets[MEMORY_NIC_QUEUES];
};

/* A received packet, which stays in its frames to arrive again and again. */
struct nic_packet {
	struct xdp_desc chunks[NIC_MAX_CHUNKS];
	unsigned chunk_count;
};

/* `memory` has NIC_MEMORY_SIZE bytes for each worker, before their pools. Call xdp_worker_open()
 * for them first. */
void nic_init(struct memory_nic *nic, uint8_t *memory, struct worker *workers, unsigned count);

/* Spreads the bytes over new frames. Returns where they start, or NULL if frames have run out. */
uint8_t *nic_store(struct nic_queue *queue, struct nic_packet *packet, const uint8_t *bytes,
		   size_t length);
void nic_receive(struct nic_queue *queue, const struct nic_packet *packet);

/* Takes the next packet that the worker has sent. Returns how many chunks it has, or 0. */
unsigned nic_transmit(struct nic_queue *queue, struct iovec chunks[NIC_MAX_CHUNKS]);
