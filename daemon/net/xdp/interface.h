/* SPDX-License-Identifier: BSD-3-Clause */
/* A network interface on the fast path. */
#pragma once

#include "daemon/net/xdp/modes.h"
#include "daemon/worker/worker.h"

#include <net/if.h>

struct xsk_queue;

struct xdp_interface {
	char name[IF_NAMESIZE];
	unsigned ifindex, mtu, queue_count;
	unsigned nic_ring_size; /* descriptors in a receive queue; 0 on a virtual device */
	bool is_virtual; /* a local sender's packets arrive with their checksums unfinished */

	/* The workers nearest to it, among which its queues are dealt out. */
	unsigned near_workers[MAX_WORKERS], near_count;

	/* What it got. */
	enum xdp_mode mode;
	enum xdp_transmit transmit;
	bool zero_copy, multi_buffer;
	uint32_t frame_size;
	int link_fd;
	struct xsk_queue *queues;
};

/* Fills in the first part, and refuses what cannot carry the fast path. */
int xdp_interface_probe(struct xdp_interface *interface, const char *name, struct error *error);

/* The worker that should take the interrupts and the flows of a queue. */
static inline unsigned xdp_interface_home(const struct xdp_interface *interface, unsigned queue)
{
	return interface->near_workers[queue % interface->near_count];
}

/* The largest MTU whose packets fit one AF_XDP frame of `frame_size` bytes. */
unsigned xdp_frame_mtu(uint32_t frame_size);

/* Whether AF_XDP can spread a packet over several frames, as it can from Linux 6.6. */
bool xdp_kernel_has_multi_buffer(void);

static inline bool xdp_interface_carries(const struct xdp_interface *interface, unsigned mtu)
{
	return interface->multi_buffer || mtu <= xdp_frame_mtu(interface->frame_size);
}
