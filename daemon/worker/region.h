/* SPDX-License-Identifier: BSD-3-Clause */
/* The process's one region of I/O memory, from which buffer pools and AF_XDP frames are cut. */
#pragma once

#include "nvme/support/error.h"

#define REGION_ALIGNMENT (2 * MIB)

struct region {
	uint8_t *base;
	size_t size;
};

/* Uses reserved huge pages if there are enough, and ordinary memory otherwise. Core files leave it
 * out. */
int region_map(struct region *region, size_t size, struct error *error);
void region_unmap(struct region *region);
