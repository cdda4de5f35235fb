/* SPDX-License-Identifier: BSD-3-Clause */
/* A mapping of I/O memory, for the buffer pools or for an interface's AF_XDP frames. */
#pragma once

#include "nvme/support/error.h"

#define REGION_ALIGNMENT (2 * MIB)

struct region {
	uint8_t *base;
	size_t size;
	bool is_shareable;
	int fd; /* if so */
};

/* A stretch of a region, and the core that uses it. */
struct region_part {
	size_t size;
	unsigned core;
};

/*
 * Uses reserved huge pages if it can have enough, and ordinary memory otherwise. It is left out of
 * core files. The `parts` lie end to end from its start, and each comes from its core's NUMA node.
 */
int region_map(struct region *region, size_t size, const struct region_part *parts,
	       unsigned part_count, struct error *error);

/* The same, but it tries to make the region shareable. All of its pages are then resident. */
int region_map_shareable(struct region *region, size_t size, const struct region_part *parts,
			 unsigned part_count, struct error *error);

/* Maps another daemon's shareable region, and takes `fd` whatever the outcome. */
int region_adopt(struct region *region, int fd, size_t size);

/* Makes the first `size` bytes resident. Before Linux 5.14, it does nothing. */
void region_populate(const struct region *region, size_t size);

/* Puts a stretch of a shareable region in place of the memory at `address`, in another region. */
int region_map_again(const struct region *region, size_t offset, size_t size, void *address);

void region_unmap(struct region *region);
