/* SPDX-License-Identifier: BSD-3-Clause */
/* A set of cluster numbers: a bitmap, and above it one that marks the words that are not zero. */
#pragma once

#include "nvmfx/util.h"

#define NO_CLUSTER 0 /* it holds the superblocks, so it is in no set */

/* Starts zeroed. */
struct cluster_set {
	uint64_t *words, *summary;
	uint32_t limit; /* all members are below it */
	uint32_t count;
};

/* Raises `limit`. Returns a negative errno or 0. */
int cluster_set_widen(struct cluster_set *set, uint32_t limit);
void cluster_set_destroy(struct cluster_set *set);

/* None of them may be in the set. */
void cluster_set_add_range(struct cluster_set *set, uint32_t first, uint32_t count);

/* The first member at or after `from`, or else the lowest, or else NO_CLUSTER. */
uint32_t cluster_set_next(const struct cluster_set *set, uint32_t from);

static inline void cluster_set_add(struct cluster_set *set, uint32_t cluster)
{
	set->words[cluster / 64] |= UINT64_C(1) << cluster % 64;
	set->summary[cluster / 64 / 64] |= UINT64_C(1) << cluster / 64 % 64;
	set->count++;
}

/* Before taking many scattered clusters. It takes any number. */
static inline void cluster_set_prefetch(const struct cluster_set *set, uint32_t cluster)
{
	if (cluster < set->limit)
		__builtin_prefetch(&set->words[cluster / 64], 1);
}

/* Returns whether it was a member. It takes any number. */
static inline bool cluster_set_take(struct cluster_set *set, uint32_t cluster)
{
	uint64_t bit = UINT64_C(1) << cluster % 64;

	if (cluster >= set->limit || !(set->words[cluster / 64] & bit))
		return false;
	set->words[cluster / 64] &= ~bit;
	if (!set->words[cluster / 64])
		set->summary[cluster / 64 / 64] &= ~(UINT64_C(1) << cluster / 64 % 64);
	set->count--;
	return true;
}
