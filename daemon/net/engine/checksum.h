/* SPDX-License-Identifier: BSD-3-Clause */
/* The Internet checksum. A sum is a one's-complement sum, in memory order, not yet inverted. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A running sum over pieces of up to 16 MiB, at any alignment. Starts as all zero. */
struct checksum {
	uint32_t sum;
	uint32_t length;
};

void checksum_add(struct checksum *checksum, const void *bytes, size_t length);

/* The same, copying the bytes to `destination` in the same pass. */
void checksum_add_copying(struct checksum *checksum, void *destination, const void *bytes,
			  size_t length);

/*
 * As memcpy(), for payload at any alignment. glibc copies a few KiB with a string instruction,
 * which on AMD's Zen 3 takes twice as long as vectors do unless both sides are aligned alike.
 */
void payload_copy(void *destination, const void *bytes, size_t length);

/* Reduces a sum to 16 bits. Data that includes a correct checksum gives 0xffff. */
static inline uint16_t checksum_fold(uint64_t sum)
{
	/* Adding a value to its own rotation leaves both halves' sum, and its carry, on top. */
	uint32_t half = (sum + (sum << 32 | sum >> 32)) >> 32;

	return (half + (half << 16 | half >> 16)) >> 16;
}

/* Vector code is used where the CPU has it. Tests forbid it, to reach the portable code too. */
void checksum_allow_vectors(bool allow);
