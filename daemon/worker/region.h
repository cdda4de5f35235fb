/* SPDX-License-Identifier: BSD-3-Clause */
/* A mapping of I/O memory, for the buffer pools or for an interface's AF_XDP frames. */
#pragma once

#include "nvme/support/error.h"

#define REGION_ALIGNMENT (2 * MIB)

struct region {
	uint8_t *base;
	size_t size;
};

/*
 * Uses reserved huge pages if there are enough, and ordinary memory otherwise. It is left out of
 * core files.
 */
int region_map(struct region *region, size_t size, struct error *error);
void region_unmap(struct region *region);
