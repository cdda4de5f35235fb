/* SPDX-License-Identifier: BSD-3-Clause */
/* The Internet checksum. A sum is a one's-complement sum, in memory order, not yet inverted. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A running sum over pieces of any length and alignment. Starts as all zero. */
struct checksum {
	uint32_t sum;
	uint32_t length;
};

void checksum_add(struct checksum *checksum, const void *bytes, size_t length);

/* The same, copying the bytes to `destination` in the same pass. */
void checksum_add_copying(struct checksum *checksum, void *destination, const void *bytes,
			  size_t length);
