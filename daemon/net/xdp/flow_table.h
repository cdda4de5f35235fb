/* SPDX-License-Identifier: BSD-3-Clause */
/* One worker's lifted connections, by their addresses and ports. */
#pragma once

#include "nvmfx/flow_key.h"
#include "nvmfx/list.h"

#include <string.h>

#define FLOW_TABLE_BITS 13 /* two flows to a bucket if one worker has XDP_MAX_FLOWS */

struct segment;

struct flow_slot {
	struct list in_bucket;
	struct flow_key key;
	void (*deliver)(struct flow_slot *slot, const struct segment *segment);
};

struct flow_table {
	struct list buckets[1 << FLOW_TABLE_BITS];
};

static inline void flow_table_init(struct flow_table *table)
{
	for (size_t i = 0; i < ARRAY_SIZE(table->buckets); i++)
		list_init(&table->buckets[i]);
}

static inline struct list *flow_table_bucket(struct flow_table *table, const struct flow_key *key)
{
	uint64_t address_tail;

	memcpy(&address_tail, key->peer_address + 8, sizeof(address_tail));

	const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
	uint64_t hash = (__builtin_bswap64(address_tail) << 16 ^ key->peer_port) * golden_ratio;

	return &table->buckets[hash >> (64 - FLOW_TABLE_BITS)];
}

static inline struct flow_slot *flow_table_find(struct flow_table *table,
						const struct flow_key *key)
{
	struct list *bucket = flow_table_bucket(table, key);

	list_for_each(struct flow_slot, slot, bucket, in_bucket)
		if (memcmp(&slot->key, key, sizeof(*key)) == 0)
			return slot;
	return NULL;
}

static inline void flow_table_add(struct flow_table *table, struct flow_slot *slot)
{
	list_prepend(flow_table_bucket(table, &slot->key), &slot->in_bucket);
}
