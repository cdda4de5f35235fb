/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/volume/store.h"

#include <errno.h>

#define MAX_RUN 1024	 /* clusters in one Deallocate, for which an upgrade may have to wait */
#define FREEING_BUDGET 8 /* runs */
#define SWEEP_BUDGET 16384

static void resume_round(struct store_waiter *waiter);

void space_init(struct space *space)
{
	list_init(&space->awaiting_clusters);
	space->waiter.resume = resume_round;
}

void space_destroy(struct space *space)
{
	cluster_set_destroy(&space->free);
	cluster_set_destroy(&space->released);
	cluster_set_destroy(&space->reclaiming);
}

int space_widen(struct space *space, uint32_t limit)
{
	return cluster_set_widen(&space->free, limit) ?: cluster_set_widen(&space->released, limit) ?:
	       cluster_set_widen(&space->reclaiming, limit);
}

void space_add(struct volume_store *store, uint32_t first, uint32_t count)
{
	cluster_set_add_range(&store->space.free, first, count);
	counter_add(&store->space.capacity, count);
	store->space.max_extras = superblock_spare_extents(&store->super);
}

bool space_can_guarantee(const struct space *space, const struct volume_map *map, uint64_t count)
{
	uint64_t missing = count - MIN(count, counter_read(&map->owned));

	return missing <= space_reserved_for(map) + space_available(space);
}

void space_guarantee(struct space *space, struct volume_map *map, uint64_t count)
{
	uint64_t before = space_reserved_for(map);

	map->guaranteed = count;
	counter_add(&space->reserved, space_reserved_for(map) - before);
}

void space_count(struct space *space, struct volume_map *map, int64_t owned, int64_t extras)
{
	uint64_t before = space_reserved_for(map);

	counter_add(&map->owned, owned);
	counter_add(&space->used, owned);
	counter_add(&space->reserved, space_reserved_for(map) - before);
	map->extras += extras;
	space->extras += extras;
}

bool space_take(struct space *space, struct volume_map *map, uint32_t cluster)
{
	if (!cluster_set_take(&space->free, cluster) &&
	    !cluster_set_take(&space->released, cluster))
		return false;
	space_count(space, map, 1, 0);
	return true;
}

uint32_t space_allocate(struct space *space, struct volume_map *map)
{
	uint32_t cluster = cluster_set_next(&space->free, space->next_allocation);

	if (cluster) {
		space_take(space, map, cluster);
		space->next_allocation = cluster + 1;
	}
	return cluster;
}

void space_release(struct volume_store *store, struct volume_map *map, uint32_t cluster)
{
	cluster_set_add(&store->space.released, cluster);
	space_count(&store->space, map, -1, 0);
	home_kick(store);
}

void space_set_entry(struct volume_store *store, struct volume_map *map, uint32_t index,
		     uint64_t entry)
{
	struct map_leaf *leaf = map_leaf_at(map, index >> LEAF_SHIFT);
	uint64_t old = leaf_get(leaf, index);

	leaf_set(leaf, index, entry);
	if (!store->space.is_counted)
		return;

	uint64_t inherited = map_get_inherited(map, index);

	counter_add(&map->mapped, !!entry_present(entry) - !!entry_present(old));
	space_count(&store->space, map, 0,
		    entry_is_extra(entry, inherited) - entry_is_extra(old, inherited));
	if (entry_cluster(entry) != entry_cluster(old) && entry_is_owned(old, inherited))
		space_release(store, map, entry_cluster(old));
}

void space_add_granules(struct volume_store *store, struct volume_map *map, uint32_t index,
			uint64_t added)
{
	uint64_t old = map_get(map, index);

	space_set_entry(store, map, index,
			entry_cluster(old) == entry_cluster(added) ? old | added : added);
}

void space_clear_granules(struct volume_store *store, struct volume_map *map, uint32_t index,
			  unsigned granules, bool keeps_cluster)
{
	struct map_leaf *leaf = map_leaf_at(map, index >> LEAF_SHIFT);
	uint64_t entry = leaf_get(leaf, index) & ~entry_make(0, granules, granules);

	if (!entry_present(entry) && !keeps_cluster)
		entry = 0;
	space_set_entry(store, map, index, entry);
	if (entry && store->space.is_counted && store->base->has_write_cache) {
		leaf->cleared_round = store->space.started_rounds + 1;
		store->space.wants_round = true;
		home_kick(store);
	}
}

static void rebase_entries(struct space *space, struct volume_map *child,
			   const struct map_leaf *leaf, const struct map_leaf *former,
			   const struct map_leaf *inherited)
{
	int owned = 0, extras = 0;

	for (uint32_t i = 0; i < LEAF_ENTRIES; i++) {
		uint64_t entry = leaf_get(leaf, i);
		uint64_t before = leaf_get(former, i), after = leaf_get(inherited, i);

		owned += entry_is_owned(entry, after) - entry_is_owned(entry, before);
		extras += entry_is_extra(entry, after) - entry_is_extra(entry, before);
	}
	space_count(space, child, owned, extras);
}

static void release_entries(struct volume_store *store, struct volume_map *deleted,
			    const struct map_leaf *leaf, const struct map_leaf *inherited,
			    const struct map_leaf *heir)
{
	int passed_on = 0, extras = 0;

	for (uint32_t i = 0; i < LEAF_ENTRIES; i++) {
		uint64_t entry = leaf_get(leaf, i), above = leaf_get(inherited, i);

		extras += entry_is_extra(entry, above);
		if (!entry_is_owned(entry, above))
			continue;
		if (entry_cluster(entry) == entry_cluster(leaf_get(heir, i)))
			passed_on++;
		else
			space_release(store, deleted, entry_cluster(entry));
	}
	space_count(&store->space, deleted, -passed_on, -extras);
}

/* Returns its cost, in entries. */
static unsigned sweep_leaf(struct volume_store *store, const struct map_sweep *sweep)
{
	struct volume_map *deleted = sweep->deleted, *child = sweep->child;
	uint32_t index = sweep->next_leaf;
	struct map_leaf *former = map_leaf_at(deleted ?: child->former_parent, index);
	struct map_leaf *inherited = map_leaf_at((child ?: deleted)->parent, index);
	struct map_leaf *heir = map_leaf_at(child, index);

	if (former == inherited)
		return 1;
	if (store->space.is_counted && deleted)
		release_entries(store, deleted, former, inherited, heir);
	if (store->space.is_counted && child)
		rebase_entries(&store->space, child, heir, former, inherited);
	if (deleted && child && heir == former) {
		deleted->directory->slots[index] |= SLOT_SHARED;
		child->directory->slots[index] = (uintptr_t)heir;
	}
	return 2 * LEAF_ENTRIES;
}

bool space_sweep(struct volume_store *store, struct map_sweep *sweep)
{
	struct volume_map *child = sweep->child;
	uint32_t end = map_leaf_count(sweep->deleted ?: child->former_parent);

	for (unsigned cost = 0; sweep->next_leaf < end && cost < SWEEP_BUDGET; sweep->next_leaf++)
		cost += sweep_leaf(store, sweep);
	if (child) {
		child->rebased = sweep->next_leaf;
		if (sweep->next_leaf == end)
			child->former_parent = NULL;
	}
	return sweep->next_leaf == end;
}

static void resume_round(struct store_waiter *waiter)
{
	struct volume_store *store = container_of(waiter, struct volume_store, space.waiter);
	struct space *space = &store->space;

	if (waiter->status) {
		space->step = RECLAIM_IDLE;
		space->wants_round = true;
	} else if (space->step == RECLAIM_AWAITING_WRITE) {
		space->step = RECLAIM_AWAITING_FLUSH;
		journal_await_flush(store, waiter);
	} else if (space->step == RECLAIM_AWAITING_FLUSH) {
		space->step = RECLAIM_AWAITING_DRAIN;
		drain_start(store, DRAIN_FOR_SPACE, NULL, waiter);
	} else {
		space->drained_rounds = space->started_rounds;
		space->step = RECLAIM_FREEING;
	}
}

static void start_round(struct volume_store *store)
{
	struct space *space = &store->space;

	/* A round that failed has left its clusters. */
	if (!space->reclaiming.count) {
		struct cluster_set empty = space->reclaiming;

		space->reclaiming = space->released;
		space->released = empty;
	}
	space->wants_round = false;
	space->started_rounds++;
	space->step = RECLAIM_AWAITING_WRITE;
	journal_await_write(store, &space->waiter);
}

static void free_run(struct volume_store *store)
{
	struct space *space = &store->space;

	cluster_set_add_range(&space->free, space->run_first, space->run_count);
	space->step = RECLAIM_FREEING;
	home_wake_all(store, &space->awaiting_clusters, NVME_SC_SUCCESS);
	home_kick(store);
}

/* It is only a hint, so a failure changes nothing. */
static void end_deallocate(struct bdev_io *io)
{
	free_run(container_of(io, struct volume_store, space.io));
}

static void free_next_run(struct volume_store *store, bool deallocates)
{
	struct space *space = &store->space;

	space->run_first = cluster_set_next(&space->reclaiming, space->run_first);
	space->run_count = 0;
	while (space->run_count < MAX_RUN &&
	       cluster_set_take(&space->reclaiming, space->run_first + space->run_count))
		space->run_count++;
	if (!deallocates) {
		free_run(store);
		return;
	}
	space->step = RECLAIM_DEALLOCATING;
	home_submit(store, &space->io, BDEV_DEALLOCATE, cluster_offset(space->run_first),
		    cluster_offset(space->run_count), NULL, end_deallocate);
}

unsigned space_advance(struct volume_store *store)
{
	struct space *space = &store->space;
	bool deallocates = store->base->can_deallocate && list_is_empty(&space->awaiting_clusters);
	unsigned work = 0;

	if (store->is_quiescing || store->health != STORE_HEALTHY)
		return 0;
	for (; space->step == RECLAIM_FREEING && work < (deallocates ? 1 : FREEING_BUDGET);
	     work++) {
		if (space->reclaiming.count)
			free_next_run(store, deallocates);
		else
			space->step = RECLAIM_IDLE;
	}
	if (space->step == RECLAIM_IDLE && (space->wants_round || space->released.count)) {
		start_round(store);
		work++;
	}
	return work;
}
