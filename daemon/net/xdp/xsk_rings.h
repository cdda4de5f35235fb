/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Makes AF_XDP's rings, for libxdp's inline functions to use. Its own set-up is no use: Debian 12's
 * libxdp cannot register a UMEM with room for transmit metadata.
 */
#pragma once

#include <xdp/xsk.h>

/* A zeroed one is not mapped. */
struct xsk_ring_mapping {
	void *base;
	size_t size;
};

/* These return 0 or a negative errno. A ring's `size` is a power of two. */
int xsk_register_umem(int fd, void *frames, size_t size, uint32_t frame_size,
		      uint32_t metadata_size);

/* `option` is XDP_UMEM_FILL_RING or XDP_TX_RING. */
int xsk_map_producer(int fd, int option, uint32_t size, struct xsk_ring_prod *ring,
		     struct xsk_ring_mapping *mapping);

/* `option` is XDP_UMEM_COMPLETION_RING or XDP_RX_RING. */
int xsk_map_consumer(int fd, int option, uint32_t size, struct xsk_ring_cons *ring,
		     struct xsk_ring_mapping *mapping);

void xsk_unmap(struct xsk_ring_mapping *mapping);
