/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Which clusters are free, and the changes to maps that take and release them. All of it runs at
 * the store's home, or on the one thread that is loading the store.
 *
 * A released cluster counts as available at once, but is reused only after a *round*: the journal
 * so far is made durable, the I/O that workers had translated ends, and the base deallocates it.
 */
#pragma once

#include "nvme/bdev/volume/home.h"
#include "nvme/bdev/volume/map.h"

enum reclaim_step {
	RECLAIM_IDLE,
	RECLAIM_AWAITING_WRITE,
	RECLAIM_AWAITING_FLUSH,
	RECLAIM_AWAITING_DRAIN,
	RECLAIM_FREEING,
	RECLAIM_DEALLOCATING,
};

struct space {
	bool is_counted; /* false while the store loads: then maps change, and nothing here */
	struct cluster_set free;
	struct cluster_set released;   /* for the next round */
	struct cluster_set reclaiming; /* in this one */
	uint32_t next_allocation;
	counter_t capacity, used, reserved; /* in clusters */
	counter_t refused_writes;
	uint64_t extras, max_extras; /* see struct volume_map */
	struct list awaiting_clusters;

	enum reclaim_step step;
	uint64_t started_rounds, drained_rounds;
	bool wants_round;
	uint32_t run_first, run_count; /* being deallocated */
	struct bdev_io io;
	struct store_waiter waiter;
};

void space_init(struct space *space);
void space_destroy(struct space *space);

/* Makes room for clusters below `limit`, without adding any. Returns a negative errno or 0. */
int space_widen(struct space *space, uint32_t limit);
void space_add(struct volume_store *store, uint32_t first, uint32_t count);

static inline uint64_t space_available(const struct space *space)
{
	uint64_t taken = counter_read(&space->used) + counter_read(&space->reserved);
	uint64_t capacity = counter_read(&space->capacity);

	return capacity - MIN(capacity, taken);
}

static inline uint64_t space_reserved_for(const struct volume_map *map)
{
	return map->guaranteed - MIN(map->guaranteed, counter_read(&map->owned));
}

/* Adds to what a map owns and to its extras. */
void space_count(struct space *space, struct volume_map *map, int64_t owned, int64_t extras);

bool space_can_guarantee(const struct space *space, const struct volume_map *map, uint64_t count);
void space_guarantee(struct space *space, struct volume_map *map, uint64_t count);

/* For a map that may take one. NO_CLUSTER means: wait in `awaiting_clusters`. */
uint32_t space_allocate(struct space *space, struct volume_map *map);

/* Takes a certain cluster. False if it is in use, or is none of the store's. */
bool space_take(struct space *space, struct volume_map *map, uint32_t cluster);

void space_release(struct volume_store *store, struct volume_map *map, uint32_t cluster);

/*
 * The next three need the leaf to be the map's own. They release a cluster that the map owned and
 * no longer names. The second adds granules: the cluster is the entry's, or one that the map took.
 */
void space_set_entry(struct volume_store *store, struct volume_map *map, uint32_t index,
		     uint64_t entry);
void space_add_granules(struct volume_store *store, struct volume_map *map, uint32_t index,
			uint64_t added);
void space_clear_granules(struct volume_store *store, struct volume_map *map, uint32_t index,
			  unsigned granules, bool keeps_cluster);

/* Whether a write that a worker translated may still land on a cleared granule of the leaf. */
static inline bool space_has_late_writes(const struct space *space, const struct map_leaf *leaf)
{
	return leaf->cleared_round > space->drained_rounds;
}

/*
 * Moves what two maps own, in steps, after `child` has got a new parent or `deleted` has left the
 * tree. Either may be NULL. In `deleted`, only the leaves that nothing else has stay unmarked.
 */
struct map_sweep {
	struct volume_map *deleted, *child;
	uint32_t next_leaf;
};

/* Returns whether it has finished. */
bool space_sweep(struct volume_store *store, struct map_sweep *sweep);

unsigned space_advance(struct volume_store *store);
