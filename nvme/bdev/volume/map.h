/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A volume's map from its clusters to the device's: a directory of leaves, each with 512 entries.
 * Only the store's home changes a map, and workers read it without a lock.
 *
 * A volume shares things only with its parent, at the same index, and a parent never changes. So
 * nothing is counted: a leaf or a cluster is a volume's own unless its parent has the same one.
 *
 * An entry has the cluster, and two bits for each granule:
 *
 *	readable  second
 *	    0        0     zeros
 *	    1        0     data, which only the home may write, since it may be shared
 *	    1        1     data that a worker may overwrite, unless the leaf is marked as shared
 *	    0        1     unsettled data: see journal.h
 *
 * An entry with a cluster and no data has a first write under way.
 */
#pragma once

#include "nvme/bdev/volume/cluster_set.h"
#include "nvme/bdev/volume/format.h"

#include <stdatomic.h>

#define ENTRY_SECOND_SHIFT 16
#define SLOT_SHARED ((uintptr_t)1)
#define MAP_MAX_ENCODED_STEP (LEAF_ENTRIES * sizeof(struct disk_extent))

struct map_leaf {
	_Atomic uint64_t entries[LEAF_ENTRIES];
	uint64_t cleared_round; /* see space_has_late_writes() */
	uint32_t mapped;	/* entries with data when the store was opened */
};

/* It covers the leaves that exist. A volume has a leaf wherever its parent has one. */
struct map_directory {
	struct map_directory *outgrown; /* a worker may still be reading it */
	uint32_t count;
	_Atomic uintptr_t slots[]; /* a leaf or NULL, perhaps with SLOT_SHARED */
};

struct volume_map {
	_Atomic(struct map_directory *) directory; /* NULL if it has no leaves */

	/* A worker never reads the rest, and the home writes it with each first write. */
	_Alignas(CACHE_LINE) struct volume_map *parent;
	/* While this is set, it stands for the parent from leaf `rebased` on. */
	const struct volume_map *former_parent;
	uint32_t rebased;
	counter_t mapped;    /* entries with data */
	counter_t owned;     /* clusters */
	uint64_t guaranteed; /* how many clusters it may always own */
	uint64_t extras;     /* entries that differ from the parent's, but own no cluster */
};

static inline uint64_t entry_make(uint32_t cluster, unsigned readable, unsigned second)
{
	return (uint64_t)cluster << 32 | (uint64_t)second << ENTRY_SECOND_SHIFT | readable;
}

static inline uint32_t entry_cluster(uint64_t entry)
{
	return entry >> 32;
}

static inline unsigned entry_readable(uint64_t entry)
{
	return entry & ALL_GRANULES;
}

static inline unsigned entry_second(uint64_t entry)
{
	return entry >> ENTRY_SECOND_SHIFT & ALL_GRANULES;
}

static inline unsigned entry_present(uint64_t entry)
{
	return entry_readable(entry) | entry_second(entry);
}

static inline unsigned entry_writable(uint64_t entry)
{
	return entry_readable(entry) & entry_second(entry);
}

static inline unsigned entry_unsettled(uint64_t entry)
{
	return entry_second(entry) & ~entry_readable(entry);
}

static inline bool entry_is_owned(uint64_t entry, uint64_t inherited)
{
	return entry_cluster(entry) && entry_cluster(entry) != entry_cluster(inherited);
}

static inline bool entry_is_shared(uint64_t entry, uint64_t inherited)
{
	return entry_cluster(entry) && entry_cluster(entry) == entry_cluster(inherited);
}

/* Whether it takes an extent in a checkpoint that no cluster accounts for. */
static inline bool entry_is_extra(uint64_t entry, uint64_t inherited)
{
	return entry_present(entry) != entry_present(inherited) &&
	       (!entry_present(entry) || entry_is_shared(entry, inherited));
}

static inline uint32_t map_leaf_count(const struct volume_map *map)
{
	const struct map_directory *directory = map ? map->directory : NULL;

	return directory ? directory->count : 0;
}

/* `map` may be NULL. */
static inline uintptr_t map_slot(const struct volume_map *map, uint32_t leaf_index)
{
	const struct map_directory *directory = map ? map->directory : NULL;

	return directory && leaf_index < directory->count ? directory->slots[leaf_index] : 0;
}

static inline struct map_leaf *slot_leaf(uintptr_t slot)
{
	return (struct map_leaf *)(slot & ~SLOT_SHARED); /* NOLINT(performance-no-int-to-ptr) */
}

static inline struct map_leaf *map_leaf_at(const struct volume_map *map, uint32_t leaf_index)
{
	return slot_leaf(map_slot(map, leaf_index));
}

/* `leaf` may be NULL. */
static inline uint64_t leaf_get(const struct map_leaf *leaf, uint32_t index)
{
	return leaf ? leaf->entries[index % LEAF_ENTRIES] : 0;
}

static inline void leaf_set(struct map_leaf *leaf, uint32_t index, uint64_t entry)
{
	atomic_store_explicit(&leaf->entries[index % LEAF_ENTRIES], entry, memory_order_release);
}

static inline uint64_t map_get(const struct volume_map *map, uint32_t index)
{
	return leaf_get(map_leaf_at(map, index >> LEAF_SHIFT), index);
}

/* The entry that decides what the map owns there. */
static inline uint64_t map_get_inherited(const struct volume_map *map, uint32_t index)
{
	bool is_former = map->former_parent && index >> LEAF_SHIFT >= map->rebased;

	return map_get(is_former ? map->former_parent : map->parent, index);
}

/* Creates or copies the leaf, unless it is the map's own. NULL if memory is short. */
struct map_leaf *map_own_leaf(struct volume_map *map, uint32_t leaf_index);

/* Makes an empty map a child of `parent`, which may be NULL. Returns a negative errno or 0. */
int map_inherit(struct volume_map *map, struct volume_map *parent);

/* Gives all that `map` owns to the empty `snapshot`, which becomes its parent. */
int map_snapshot(struct volume_map *map, struct volume_map *snapshot);

/* Frees the directory, and the leaves in it that are not marked as shared. */
void map_destroy(struct volume_map *map);

/* Encodes how a leaf differs from the parent's. Returns the size, at most MAP_MAX_ENCODED_STEP. */
size_t map_encode_leaf(const struct volume_map *map, uint32_t leaf_index, uint8_t *out);
