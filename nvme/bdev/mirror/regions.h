/* SPDX-License-Identifier: BSD-3-Clause */
/* Sets of a mirror's regions, as bitmaps. A range is from `first` up to, but not with, `end`. */
#pragma once

#include "nvmfx/util.h"

#include <stdatomic.h>

#define MAX_REGIONS 16384
#define REGION_WORDS (MAX_REGIONS / 64)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `i`. */
#define for_each_word(i) for (unsigned i = 0; (i) < REGION_WORDS; (i)++)

struct regions {
	uint64_t words[REGION_WORDS];
};

/* For those that workers use too. */
struct shared_regions {
	_Alignas(CACHE_LINE) _Atomic uint64_t words[REGION_WORDS];
};

struct region_range {
	uint32_t first, end;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `i`. */
/* Visits each word that a range, which is not empty, has bits in. */
#define for_each_word_of(i, range)                                                                 \
	for (unsigned i = (range).first / 64; (i) <= ((range).end - 1) / 64; (i)++)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline uint64_t range_bits_in_word(struct region_range range, unsigned word)
{
	uint64_t bits = UINT64_MAX;

	if (word == range.first / 64)
		bits <<= range.first % 64;
	if (word == (range.end - 1) / 64)
		bits &= UINT64_MAX >> (63 - (range.end - 1) % 64);
	return bits;
}

static inline bool regions_have(const struct regions *regions, uint32_t region)
{
	return regions->words[region / 64] >> region % 64 & 1;
}

static inline bool regions_have_any(const struct regions *regions, struct region_range range)
{
	for_each_word_of(i, range)
		if (regions->words[i] & range_bits_in_word(range, i))
			return true;
	return false;
}

static inline void regions_add_range(struct regions *regions, struct region_range range)
{
	for_each_word_of(i, range)
		regions->words[i] |= range_bits_in_word(range, i);
}

static inline void regions_add(struct regions *regions, const struct regions *more)
{
	for_each_word(i)
		regions->words[i] |= more->words[i];
}

static inline void regions_remove(struct regions *regions, const struct regions *unwanted)
{
	for_each_word(i)
		regions->words[i] &= ~unwanted->words[i];
}

static inline void regions_clear(struct regions *regions)
{
	*regions = (struct regions){0};
}

static inline bool regions_are_empty(const struct regions *regions)
{
	uint64_t any = 0;

	for_each_word(i)
		any |= regions->words[i];
	return !any;
}

static inline unsigned regions_count(const struct regions *regions)
{
	unsigned count = 0;

	for_each_word(i)
		if (regions->words[i])
			count += __builtin_popcountll(regions->words[i]);
	return count;
}

static inline bool shared_regions_have_all(const struct shared_regions *regions,
					   struct region_range range)
{
	for_each_word_of(i, range)
		if (range_bits_in_word(range, i) & ~regions->words[i])
			return false;
	return true;
}

static inline bool shared_regions_have_any(const struct shared_regions *regions,
					   struct region_range range)
{
	for_each_word_of(i, range)
		if (range_bits_in_word(range, i) & regions->words[i])
			return true;
	return false;
}

/* Returns whether any was new. It writes no cache line that has them all. */
static inline bool shared_regions_add_range(struct shared_regions *regions,
					    struct region_range range)
{
	bool has_added = false;

	for_each_word_of(i, range) {
		uint64_t missing = range_bits_in_word(range, i) & ~regions->words[i];

		if (unlikely(missing)) {
			regions->words[i] |= missing;
			has_added = true;
		}
	}
	return has_added;
}

static inline void shared_regions_add(struct shared_regions *regions, const struct regions *more)
{
	for_each_word(i)
		if (more->words[i])
			regions->words[i] |= more->words[i];
}

static inline void shared_regions_remove(struct shared_regions *regions,
					 const struct regions *unwanted)
{
	for_each_word(i)
		if (unwanted->words[i])
			regions->words[i] &= ~unwanted->words[i];
}

static inline void shared_regions_read(const struct shared_regions *regions, struct regions *copy)
{
	for_each_word(i)
		copy->words[i] = regions->words[i];
}
