/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/xsk_rings.h"

#include "daemon/net/xdp/compat.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>

int xsk_register_umem(int fd, void *frames, size_t size, uint32_t frame_size,
		      uint32_t metadata_size)
{
	const struct xsk_umem_registration registration = {
		.address = (uintptr_t)frames,
		.size = size,
		.frame_size = frame_size,
		.flags = metadata_size ? XDP_UMEM_TX_METADATA_LEN : 0,
		.metadata_size = metadata_size,
	};

	return setsockopt(fd, SOL_XDP, XDP_UMEM_REG, &registration, sizeof(registration)) ? -errno
											  : 0;
}

struct ring_layout {
	struct xdp_ring_offset fields;
	off_t offset; /* for mmap() */
	size_t entry_size;
};

static struct ring_layout layout_of(int option, const struct xdp_mmap_offsets *offsets)
{
	switch (option) {
	case XDP_RX_RING:
		return (struct ring_layout){offsets->rx, XDP_PGOFF_RX_RING,
					    sizeof(struct xdp_desc)};
	case XDP_TX_RING:
		return (struct ring_layout){offsets->tx, XDP_PGOFF_TX_RING,
					    sizeof(struct xdp_desc)};
	case XDP_UMEM_FILL_RING:
		return (struct ring_layout){offsets->fr, XDP_UMEM_PGOFF_FILL_RING,
					    sizeof(uint64_t)};
	default:
		return (struct ring_layout){offsets->cr, XDP_UMEM_PGOFF_COMPLETION_RING,
					    sizeof(uint64_t)};
	}
}

int xsk_map_consumer(int fd, int option, uint32_t size, struct xsk_ring_cons *ring,
		     struct xsk_ring_mapping *mapping)
{
	struct xdp_mmap_offsets offsets;

	/* A socket that is bound has its rings. From Linux 6.4 they can be mapped again. */
	if ((setsockopt(fd, SOL_XDP, option, &size, sizeof(size)) < 0 && errno != EBUSY) ||
	    getsockopt(fd, SOL_XDP, XDP_MMAP_OFFSETS, &offsets, &(socklen_t){sizeof(offsets)}) < 0)
		return -errno;

	const struct ring_layout layout = layout_of(option, &offsets);
	size_t bytes = layout.fields.desc + size * layout.entry_size;
	uint8_t *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd,
			     layout.offset);

	if (base == MAP_FAILED)
		return -errno;
	*mapping = (struct xsk_ring_mapping){base, bytes};
	*ring = (struct xsk_ring_cons){
		.mask = size - 1,
		.size = size,
		.producer = (void *)(base + layout.fields.producer),
		.consumer = (void *)(base + layout.fields.consumer),
		.ring = base + layout.fields.desc,
		.flags = (void *)(base + layout.fields.flags),
	};
	ring->cached_prod = __atomic_load_n(ring->producer, __ATOMIC_ACQUIRE);
	ring->cached_cons = __atomic_load_n(ring->consumer, __ATOMIC_ACQUIRE);
	return 0;
}

int xsk_map_producer(int fd, int option, uint32_t size, struct xsk_ring_prod *ring,
		     struct xsk_ring_mapping *mapping)
{
	struct xsk_ring_cons mapped = {0};
	int result = xsk_map_consumer(fd, option, size, &mapped, mapping);

	/* A producer's copy of the consumer's position is a whole ring ahead. */
	*ring = (struct xsk_ring_prod){
		.cached_prod = mapped.cached_prod,
		.cached_cons = mapped.cached_cons + mapped.size,
		.mask = mapped.mask,
		.size = mapped.size,
		.producer = mapped.producer,
		.consumer = mapped.consumer,
		.ring = mapped.ring,
		.flags = mapped.flags,
	};
	return result;
}

void xsk_unmap(struct xsk_ring_mapping *mapping)
{
	if (mapping->base)
		munmap(mapping->base, mapping->size);
	*mapping = (struct xsk_ring_mapping){0};
}
