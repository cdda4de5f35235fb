/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/volume/cluster_set.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static size_t summary_words(uint32_t limit)
{
	return howmany((size_t)limit, (size_t)64 * 64);
}

int cluster_set_widen(struct cluster_set *set, uint32_t limit)
{
	if (limit <= set->limit)
		return 0;

	uint64_t *words = calloc(summary_words(limit) * 64, sizeof(*words));
	uint64_t *summary = calloc(summary_words(limit), sizeof(*summary));

	if (!words || !summary) {
		free(words);
		free(summary);
		return -ENOMEM;
	}
	if (set->count) {
		memcpy(words, set->words, summary_words(set->limit) * 64 * sizeof(*words));
		memcpy(summary, set->summary, summary_words(set->limit) * sizeof(*summary));
	}
	cluster_set_destroy(set);
	set->words = words;
	set->summary = summary;
	set->limit = limit;
	return 0;
}

void cluster_set_destroy(struct cluster_set *set)
{
	free(set->words);
	free(set->summary);
}

void cluster_set_add_range(struct cluster_set *set, uint32_t first, uint32_t count)
{
	for (uint32_t end = first + count; first < end;) {
		bool is_whole_word = first % 64 == 0 && end - first >= 64;

		cluster_set_add(set, first);
		if (is_whole_word) {
			set->words[first / 64] = UINT64_MAX;
			set->count += 63;
		}
		first += is_whole_word ? 64 : 1;
	}
}

static uint32_t find_from(const struct cluster_set *set, uint32_t from)
{
	uint64_t bits = set->words[from / 64] >> from % 64;
	size_t word = from / 64 + 1;

	if (bits)
		return from + __builtin_ctzll(bits);
	for (; word / 64 < summary_words(set->limit); word = (word / 64 + 1) * 64) {
		bits = set->summary[word / 64] >> word % 64;
		if (bits) {
			word += __builtin_ctzll(bits);
			return word * 64 + __builtin_ctzll(set->words[word]);
		}
	}
	return NO_CLUSTER;
}

uint32_t cluster_set_next(const struct cluster_set *set, uint32_t from)
{
	if (!set->count)
		return NO_CLUSTER;
	return (from < set->limit ? find_from(set, from) : NO_CLUSTER) ?: find_from(set, 0);
}
