/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The queues of an interface that have AF_XDP sockets: which they are, whose they are, and their
 * frames. All are bound together, since in zero-copy mode a bind restarts the queue.
 */
#pragma once

#include "daemon/net/xdp/device.h"
#include "daemon/net/xdp/modes.h"
#include "daemon/net/xdp/xsk_queue.h"
#include "daemon/worker/region.h"
#include "nvme/parcel/parcel.h"

struct queue_set {
	/* Set before queue_set_plan(). */
	const unsigned *cores; /* of the workers */
	unsigned worker_count;
	unsigned near_workers[MAX_WORKERS],
		near_count;	/* on the NIC's NUMA node; they share the queues */
	unsigned first;		/* the queues before it are left to RSS */
	unsigned zero_copy_end; /* 0 in copy mode */
	bool may_map_pools, may_offload_checksums;
	bool is_generic;

	unsigned end;
	enum xdp_transmit transmit;
	bool multi_buffer;
	uint32_t frame_size, receive_frames, backlog_limit;
	uint32_t first_receive_frames;	      /* the first queue may have more */
	unsigned sending_queues[MAX_WORKERS]; /* with XDP_TRANSMIT_RING */
	unsigned packet_descriptors; /* the most in a packet; 0 unless it sends from pools */
	bool offloads_checksums;

	struct region region;
	struct xsk_queue *queues; /* by their ids */
	struct queue_socket *sockets;
	unsigned socket_count;
	struct queue_socket *sending_sockets[MAX_WORKERS];
};

/* A queue's home worker, which should take its interrupts and its flows. */
static inline unsigned queue_set_home(const struct queue_set *set, unsigned queue)
{
	return set->near_workers[queue % set->near_count];
}

static inline bool queue_set_has(const struct queue_set *set, unsigned queue)
{
	return queue >= set->first && queue < set->end;
}

/* The size of the frames that copy mode uses at this MTU. */
uint32_t queue_set_copy_frame_size(unsigned mtu);

/* Whether the device can send from the pools, if they are a shareable region. */
bool queue_set_can_send_from_pools(const struct xdp_device *device);

/* Sizes everything, and changes nothing. */
void queue_set_plan(struct queue_set *set, const struct xdp_device *device,
		    enum xdp_transmit transmit, bool kernel_has_multi_buffer);
size_t queue_set_memory_size(const struct queue_set *set);

/* Binds all or none. `states` is the program's for this interface. */
int queue_set_open(struct queue_set *set, const struct xdp_device *device,
		   const struct region *pools, struct xdp_queue_state *states,
		   unsigned *failed_queue);

/*
 * For an upgrade. Adopting takes the place of queue_set_open(), and closes all that was saved if it
 * fails: with -ENOTSUP if the queues were not as this set's plan has them.
 */
void queue_set_save(const struct queue_set *set, struct parcel *parcel);
int queue_set_adopt(struct queue_set *set, const struct xdp_device *device,
		    struct xdp_queue_state *states, struct parcel_node *saved);

/* Closes what was saved. */
void queue_set_discard(struct parcel_node *saved);

/* May be repeated. */
void queue_set_close(struct queue_set *set);
