/* SPDX-License-Identifier: BSD-3-Clause */
/* Random choices that a seed repeats. The numbers are SplitMix64's. */
#pragma once

#include "nvmfx/util.h"

#include <assert.h>

struct chance {
	uint64_t state;
};

static inline uint64_t chance_next(struct chance *chance)
{
	uint64_t bits = chance->state += 0x9e3779b97f4a7c15;

	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
	return bits ^ bits >> 31;
}

static inline uint64_t chance_below(struct chance *chance, uint64_t bound)
{
	assert(bound);
	return chance_next(chance) % bound;
}

static inline bool chance_one_in(struct chance *chance, uint64_t count)
{
	return chance_below(chance, count) == 0;
}
