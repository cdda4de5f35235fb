/* SPDX-License-Identifier: BSD-3-Clause */
/* The data that nvmfxperf writes: every byte of a block follows from the stamp at its start. */
#pragma once

#include "nvme/support/error.h"

struct stamp {
	uint64_t lba;
	uint64_t seed;
	uint32_t generation; /* how many times this run has written the block */
	uint32_t job;
};

/* SplitMix64. */
static inline uint64_t random_next(uint64_t *state)
{
	uint64_t value = *state += 0x9e3779b97f4a7c15;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

/* Both work on `count` blocks, the first of which has `stamp`. */
void pattern_fill(void *blocks, uint32_t block_size, uint32_t count, struct stamp stamp);
int pattern_check(const void *blocks, uint32_t block_size, uint32_t count, struct stamp stamp,
		  struct error *error);

/*
 * As pattern_check(), for what any earlier run wrote at that LBA. `seed` may be NULL for any seed.
 */
int pattern_check_earlier(const void *blocks, uint32_t block_size, uint32_t count, uint64_t lba,
			  const uint64_t *seed, struct error *error);

/* Whether some run wrote this block, to whichever LBA. */
bool pattern_is_ours(const void *block, uint32_t block_size);
