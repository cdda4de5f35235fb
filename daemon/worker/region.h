/* SPDX-License-Identifier: BSD-3-Clause */
/* A mapping of I/O memory, for the buffer pools or for an interface's AF_XDP frames. */
#pragma once

#include "nvme/support/error.h"

#define REGION_ALIGNMENT (2 * MIB)

struct region {
	uint8_t *base;
	size_t size;
};

/* The cores that use a region's first parts, each `share` bytes long. */
struct region_users {
	const unsigned *cores;
	unsigned count;
	size_t share;
};

/*
 * Uses reserved huge pages if it can have enough, and ordinary memory otherwise. It is left out of
 * core files. `users` may be NULL.
 */
int region_map(struct region *region, size_t size, const struct region_users *users,
	       struct error *error);
void region_unmap(struct region *region);
