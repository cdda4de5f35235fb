/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/volume/map.h"

#include <errno.h>
#include <stdlib.h>

static void set_slot(struct map_directory *directory, uint32_t index, uintptr_t slot)
{
	atomic_store_explicit(&directory->slots[index], slot, memory_order_release);
}

/* Empty slots are not written, so their pages take no memory. */
static struct map_directory *copy_directory(const struct map_directory *from, uint32_t count,
					    uintptr_t mark)
{
	struct map_directory *copy = calloc(1, sizeof(*copy) + count * sizeof(copy->slots[0]));

	if (!copy)
		return NULL;
	copy->count = count;
	for (uint32_t i = 0; from && i < from->count; i++) {
		if (from->slots[i])
			set_slot(copy, i, from->slots[i] | mark);
	}
	return copy;
}

static bool cover_leaf(struct volume_map *map, uint32_t leaf_index)
{
	if (leaf_index < map_leaf_count(map))
		return true;

	struct map_directory *wider =
		copy_directory(map->directory, round_up_to_power_of_two(leaf_index + 1), 0);

	if (!wider)
		return false;
	wider->outgrown = map->directory;
	map->directory = wider;
	return true;
}

struct map_leaf *map_own_leaf(struct volume_map *map, uint32_t leaf_index)
{
	uintptr_t slot = map_slot(map, leaf_index);

	if (slot && !(slot & SLOT_SHARED))
		return slot_leaf(slot);

	struct map_leaf *leaf = cover_leaf(map, leaf_index) ? calloc(1, sizeof(*leaf)) : NULL;

	if (!leaf)
		return NULL;
	for (uint32_t i = 0; slot && i < LEAF_ENTRIES; i++) {
		uint64_t entry = leaf_get(slot_leaf(slot), i);

		leaf_set(leaf, i, entry_make(entry_cluster(entry), entry_readable(entry), 0));
	}
	set_slot(map->directory, leaf_index, (uintptr_t)leaf);
	return leaf;
}

static int copy_map(struct volume_map *to, const struct volume_map *from, uintptr_t mark)
{
	if (!map_leaf_count(from))
		return 0;
	to->directory = copy_directory(from->directory, map_leaf_count(from), mark);
	to->mapped = from->mapped;
	return to->directory ? 0 : -ENOMEM;
}

int map_inherit(struct volume_map *map, struct volume_map *parent)
{
	map->parent = parent;
	return copy_map(map, parent, SLOT_SHARED);
}

int map_snapshot(struct volume_map *map, struct volume_map *snapshot)
{
	struct map_directory *directory = map->directory;

	if (copy_map(snapshot, map, 0) < 0)
		return -ENOMEM;
	for (uint32_t i = 0; directory && i < directory->count; i++) {
		if (directory->slots[i])
			set_slot(directory, i, directory->slots[i] | SLOT_SHARED);
	}
	snapshot->parent = map->parent;
	snapshot->owned = map->owned;
	snapshot->extras = map->extras;
	map->parent = snapshot;
	counter_add(&map->owned, -counter_read(&map->owned));
	map->extras = 0;
	return 0;
}

void map_destroy(struct volume_map *map)
{
	struct map_directory *directory = map->directory;

	for (uint32_t i = 0; directory && i < directory->count; i++) {
		if (!(directory->slots[i] & SLOT_SHARED))
			free(slot_leaf(directory->slots[i]));
	}
	while (directory) {
		struct map_directory *outgrown = directory->outgrown;

		free(directory);
		directory = outgrown;
	}
}

/* An entry as the device has it. */
static uint64_t stored_form(uint64_t entry)
{
	return entry_present(entry) ? entry_make(entry_cluster(entry), entry_present(entry), 0) : 0;
}

static bool continues(const struct disk_extent *extent, uint32_t index, uint64_t entry)
{
	return extent->index + extent->count == index &&
	       extent->granules == entry_readable(entry) &&
	       (!entry || extent->cluster + extent->count == entry_cluster(entry));
}

size_t map_encode_leaf(const struct volume_map *map, uint32_t leaf_index, uint8_t *out)
{
	const struct map_leaf *leaf = map_leaf_at(map, leaf_index);
	const struct map_leaf *inherited = map_leaf_at(map->parent, leaf_index);
	struct disk_extent *extents = (struct disk_extent *)out;
	size_t count = 0;

	for (uint32_t i = 0; leaf != inherited && i < LEAF_ENTRIES; i++) {
		uint64_t entry = stored_form(leaf_get(leaf, i));
		uint32_t index = leaf_index << LEAF_SHIFT | i;

		if (entry == stored_form(leaf_get(inherited, i)))
			continue;
		if (count && continues(&extents[count - 1], index, entry))
			extents[count - 1].count++;
		else
			extents[count++] = (struct disk_extent){index, entry_cluster(entry),
								entry_readable(entry), 1};
	}
	return count * sizeof(*extents);
}
