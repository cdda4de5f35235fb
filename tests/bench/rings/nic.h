/* SPDX-License-Identifier: BSD-3-Clause */
/* One queue of a zero-copy NIC, simulated in plain memory: AF_XDP's four rings and their frames. */
#pragma once

#include "daemon/net/xdp/fast_path.h"
#include "daemon/net/xdp/xsk_queue.h"

#define NIC_FRAME_SIZE 4096
#define NIC_RECEIVE_FRAMES 2048
#define NIC_MEMORY_SIZE ((size_t)(NIC_RECEIVE_FRAMES + XSK_TRANSMIT_FRAMES) * NIC_FRAME_SIZE)
#define NIC_MAX_CHUNKS 4

struct memory_nic {
	struct fast_path fast_path;
	struct xsk_queue queue;
	struct queue_socket socket;
	uint32_t frames_used;
};

/* A received packet, which stays in its frames to arrive again and again. */
struct nic_packet {
	struct xdp_desc chunks[NIC_MAX_CHUNKS];
	unsigned chunk_count;
};

/* Gives the queue to a worker, for which xdp_worker_open() has been called. */
void nic_init(struct memory_nic *nic, uint8_t *memory, struct worker *worker);

/* Spreads the bytes over new frames. Returns where they start, or NULL if frames have run out. */
uint8_t *nic_store(struct memory_nic *nic, struct nic_packet *packet, const uint8_t *bytes,
		   size_t length);
void nic_receive(struct memory_nic *nic, const struct nic_packet *packet);

/* Takes the next packet that the worker has sent. Returns how many chunks it has, or 0. */
unsigned nic_transmit(struct memory_nic *nic, struct iovec chunks[NIC_MAX_CHUNKS]);
