/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One queue of an interface: its frames, and an AF_XDP socket on it for every worker. XDP can
 * redirect only to a socket on the queue where a packet arrived, so this is what lets any worker
 * serve any flow, and a flow change queues.
 *
 * The sockets share the queue's fill and completion rings. Whichever worker has frames to return
 * claims the ring for one batch, and tries again in its next pass if another has it. Nobody waits,
 * and the ring is fed even while the other workers sleep.
 */
#pragma once

#include "daemon/net/xdp/interface.h"

#include <stdatomic.h>
#include <xdp/xsk.h>

#define XSK_TRANSMIT_FRAMES 512 /* for each worker that sends on the queue */

/* One worker's. */
struct queue_socket {
	_Alignas(CACHE_LINE) struct xsk_ring_cons receive;
	uint32_t unreturned; /* received frames that are read, but not yet back on the fill ring */
	bool drives_queue;   /* by busy polling */
	struct xsk_ring_prod transmit;
	struct xsk_queue *queue;
	struct xsk_socket *socket;
};

struct xsk_queue {
	const struct xdp_interface *interface;
	unsigned id;
	uint8_t *frames; /* those for receiving, then those for sending */
	uint32_t receive_frames, transmit_frames;
	struct xsk_umem *umem;
	struct queue_socket *sockets;
	unsigned socket_count;

	_Alignas(CACHE_LINE) atomic_flag fill_claimed;
	struct xsk_ring_prod fill;
	_Alignas(CACHE_LINE) atomic_flag completion_claimed;
	struct xsk_ring_cons completion;
};

/* Binds a queue whose fields up to `transmit_frames` are set. On failure it may be tried again. */
int xsk_queue_open(struct xsk_queue *queue, unsigned worker_count, uint16_t bind_flags);
void xsk_queue_close(struct xsk_queue *queue);

/* Has the driver's work on the queue done within queue_socket_run_driver(), not in interrupts. */
void queue_socket_start_busy_polling(struct queue_socket *socket);
void queue_socket_run_driver(const struct queue_socket *socket);

/* Tells a zero-copy driver that ran out of frames to look again. */
void queue_socket_wake_driver(const struct queue_socket *socket);

/* Puts the socket's `unreturned` frames on the fill ring, unless another worker has it now. */
void queue_socket_return_frames(struct queue_socket *socket);

/* Takes up to `capacity` frames that have been sent, by any worker. Returns how many. */
unsigned xsk_queue_reclaim(struct xsk_queue *queue, uint64_t *frames, unsigned capacity);
