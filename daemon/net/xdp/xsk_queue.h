/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One receive queue of an interface: its frames, and the AF_XDP sockets on it. Normally it has one
 * socket, its home worker's. XDP can redirect only to a socket on the queue where a packet arrived,
 * so another worker that has a flow there needs one too.
 *
 * The sockets share the queue's fill and completion rings. Whichever worker has frames to return
 * claims the ring for one batch, and tries again in its next pass if another has it. Nobody waits,
 * and the ring is fed even while the other workers sleep.
 */
#pragma once

#include "daemon/net/xdp/xsk_rings.h"
#include "daemon/worker/worker.h"
#include "nvmfx/xdp_maps.h"

#include <stdatomic.h>

#define XSK_TRANSMIT_FRAMES 512	  /* for each worker that sends on the queue */
#define XSK_POOL_DESCRIPTORS 2048 /* not yet completed, on a queue that sends from a pool */

/* From XDP_STATISTICS. They are reported as xsk_NAME. */
#define XSK_STATISTICS(X)                                                                          \
	X(rx_dropped)                                                                              \
	X(rx_invalid_descs)                                                                        \
	X(rx_ring_full)                                                                            \
	X(rx_fill_ring_empty_descs)                                                                \
	X(tx_invalid_descs)

struct queue_socket {
	/* Only the socket's worker uses these. */
	_Alignas(CACHE_LINE) struct xsk_ring_cons receive;
	uint32_t unreturned; /* received frames that are read, but not yet back on the fill ring */
	bool busy_polls, was_kicked;
	uint32_t sent_at_kick;
	struct xsk_ring_prod transmit; /* has no ring unless the worker sends on this queue */
	struct xsk_queue *queue;
	unsigned interface_index;
	struct list in_worker;
	struct loop_watch watch;

	_Alignas(CACHE_LINE) struct list in_queue;
	unsigned worker;
	struct xsk_ring_mapping receive_mapping, transmit_mapping;
};

struct xsk_queue {
	/* Set before xsk_queue_open(). */
	const char *interface_name;
	unsigned ifindex, id;
	bool zero_copy, multi_buffer, is_virtual;
	uint8_t *frames; /* those for receiving, then those for sending */
	uint32_t frame_size, receive_frames, transmit_frames;
	uint32_t metadata_size; /* before each packet that is sent; 0 unless the NIC sums them */
	size_t pool_offset;	/* from `frames` to its only sender's pool; 0 if it has none */
	struct xdp_queue_state *state;
	/* NULL, or an old daemon's sockets, to take in turn instead of binding. Each becomes -1. */
	int *inherited_fds;

	bool is_open;
	int umem_fd; /* which is also its first socket */
	struct xsk_ring_mapping fill_mapping, completion_mapping;
	struct list sockets; /* the home worker's is the first */
	uint64_t fill_failures;
	unsigned starved_ticks;

	_Alignas(CACHE_LINE) atomic_flag fill_claimed;
	struct xsk_ring_prod fill;
	_Alignas(CACHE_LINE) atomic_flag completion_claimed;
	struct xsk_ring_cons completion;
};

/* Setting a queue up, by one thread at a time. */

/* Registers the frames, and puts them on the fill ring. The first socket then binds the queue. */
int xsk_queue_open(struct xsk_queue *queue);
int xsk_queue_add_socket(struct xsk_queue *queue, struct queue_socket *socket, bool sends);
void xsk_queue_remove_socket(struct queue_socket *socket);

/*
 * For a queue with all of its inherited sockets: gets back every frame that the old daemon left in
 * a ring. Fails if the driver does not finish sending them.
 */
int xsk_queue_recover_frames(struct xsk_queue *queue);

/* Removes every socket too, and frees none. */
void xsk_queue_close(struct xsk_queue *queue);

/* Has the driver's work on the queue done within the worker's system calls, not in interrupts. */
int queue_socket_start_busy_polling(struct queue_socket *socket);

static inline struct queue_socket *xsk_queue_home_socket(const struct xsk_queue *queue)
{
	return list_first(&queue->sockets, struct queue_socket, in_queue);
}

void queue_socket_add_statistics(const struct queue_socket *socket, struct xdp_statistics *total);

/*
 * Call it at each tick for a zero-copy queue. Returns for how many ticks in a row the driver has
 * found the fill ring empty. It also wakes a driver whose request for that no worker saw.
 */
unsigned xsk_queue_count_starved_ticks(struct xsk_queue *queue);

/* Using a socket, on its worker's thread. */

/* Puts the socket's `unreturned` frames on the fill ring, unless another worker has it now. */
void queue_socket_return_frames(struct queue_socket *socket);

static inline bool queue_socket_has_unsent_frames(const struct queue_socket *socket)
{
	const struct xsk_ring_prod *ring = &socket->transmit;

	return ring->ring && __atomic_load_n(ring->consumer, __ATOMIC_RELAXED) != ring->cached_prod;
}

/* Has the driver send, refill or receive, if it needs that, in at most one system call. */
void queue_socket_run_driver(struct queue_socket *socket, bool has_returned_frames,
			     bool may_busy_poll);

/* Takes up to `capacity` frames that have been sent, by any worker. Returns how many. */
unsigned xsk_queue_reclaim(struct xsk_queue *queue, uint64_t *frames, unsigned capacity);
