/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/volume/replay.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <uuid/uuid.h>

struct checkpoint_reader {
	struct checkpoint_source *source;
	const uint8_t *at, *end;
	uint64_t left, checksum;
};

static int out_of_memory(struct error *error)
{
	return error_set(error, -ENOMEM, "out of memory for its volume store's maps");
}

static int take_across_chunks(struct checkpoint_reader *reader, uint8_t *to, size_t size,
			      struct error *error)
{
	for (;;) {
		size_t part = MIN(size, (size_t)(reader->end - reader->at));

		if (part) {
			memcpy(to, reader->at, part);
			reader->at += part;
			to += part;
			size -= part;
		}
		if (!size)
			return 0;
		if (!reader->left)
			return format_damaged(error, "the checkpoint ends too early");

		ssize_t fetched =
			reader->source->fetch(reader->source, reader->left, &reader->at, error);

		if (fetched < 0)
			return error->code;
		reader->end = reader->at + fetched;
		reader->left -= fetched;
		reader->checksum = format_checksum(reader->checksum, reader->at, fetched);
	}
}

static ALWAYS_INLINE int take(struct checkpoint_reader *reader, void *to, size_t size,
			      struct error *error)
{
	if (unlikely((size_t)(reader->end - reader->at) < size))
		return take_across_chunks(reader, to, size, error);
	memcpy(to, reader->at, size);
	reader->at += size;
	return 0;
}

static bool is_volume_sound(const struct volume_store *store, const struct disk_volume *disk)
{
	const struct volume *parent = catalog_by_id(store, disk->parent);

	if (disk->parent && (!parent || !(parent->disk.flags & DISK_VOLUME_READ_ONLY) ||
			     disk->flags & DISK_VOLUME_THICK))
		return false;
	return disk->id && disk->id <= store->super.max_volumes &&
	       !(disk->flags & ~DISK_VOLUME_FLAGS) && disk->size &&
	       disk->size % GRANULE_SIZE == 0 && disk->size <= VOLUME_MAX_SIZE &&
	       format_is_name(disk->name) && !uuid_is_null(disk->uuid);
}

static bool is_new_volume_sound(const struct volume_store *store, const struct disk_volume *disk)
{
	return is_volume_sound(store, disk) && !store->by_id[disk->id];
}

static int add_volume(struct volume_store *store, const struct disk_volume *disk,
		      struct volume *source, struct error *error)
{
	struct volume *volume = catalog_alloc_volume(store, disk);

	if (volume && (source ? catalog_add_snapshot(volume, source) : catalog_add(volume)) == 0)
		return 0;
	if (volume)
		catalog_free_volume(volume);
	return out_of_memory(error);
}

static int read_extents(struct volume *volume, struct checkpoint_reader *reader,
			struct error *error)
{
	uint32_t clusters = superblock_clusters(&volume->store->super), leaf_index = 0;
	struct map_leaf *leaf = NULL;
	struct disk_extent extent = {0};

	while (take(reader, &extent, sizeof(extent), error) == 0) {
		if (!extent.count)
			return 0;
		if (extent.index >= MAX_CLUSTERS ||
		    extent.index % LEAF_ENTRIES + extent.count > LEAF_ENTRIES ||
		    !extent.cluster != !extent.granules ||
		    (extent.cluster && (uint64_t)extent.cluster + extent.count > clusters))
			return format_damaged(error, "the checkpoint has an impossible extent");
		if (!leaf || leaf_index != extent.index >> LEAF_SHIFT) {
			leaf_index = extent.index >> LEAF_SHIFT;
			leaf = map_own_leaf(&volume->map, leaf_index);
			if (!leaf)
				return out_of_memory(error);
		}
		for (uint32_t i = 0; i < extent.count; i++)
			leaf_set(leaf, extent.index + i,
				 extent.cluster ? entry_make(extent.cluster + i, extent.granules, 0)
						: 0);
	}
	return error->code;
}

int replay_checkpoint(struct volume_store *store, struct checkpoint_source *source,
		      struct error *error)
{
	struct checkpoint_reader reader = {
		.source = source, .left = store->super.checkpoint_bytes, .checksum = store->salt};
	struct disk_volume disk = {0};

	while (reader.left || reader.at < reader.end) {
		if (take(&reader, &disk, sizeof(disk), error) < 0)
			return error->code;
		if (!is_new_volume_sound(store, &disk))
			return format_damaged(error, "the checkpoint has an impossible volume");
		if (add_volume(store, &disk, NULL, error) < 0 ||
		    read_extents(store->by_id[disk.id], &reader, error) < 0)
			return error->code;
	}
	if (reader.checksum != store->super.checkpoint_checksum)
		return format_damaged(error, "the checkpoint has a wrong checksum");
	journal_restart(store, store->super.first_sequence, store->super.first_link);
	return 0;
}

bool replay_is_block(const struct volume_store *store, const struct disk_journal_header *header,
		     size_t size, uint64_t sequence)
{
	return size >= sizeof(*header) && header->sequence == sequence &&
	       header->record_bytes <= MIN(JOURNAL_RECORD_BYTES, size - sizeof(*header)) &&
	       header->record_bytes % sizeof(struct disk_record) == 0 &&
	       header->checksum == journal_block_checksum(header, store->salt);
}

static size_t record_size(const struct disk_record *record)
{
	return record->type >= RECORD_CREATE && record->type <= RECORD_DELETE
		       ? sizeof(struct disk_change)
		       : sizeof(*record);
}

struct disk_record *replay_next_record(struct disk_journal_header *header,
				       struct disk_record *previous)
{
	uint8_t *end = (uint8_t *)(header + 1) + header->record_bytes;
	uint8_t *at =
		previous ? (uint8_t *)previous + record_size(previous) : (uint8_t *)(header + 1);
	struct disk_record *record = (struct disk_record *)at;

	return at < end && record_size(record) <= (size_t)(end - at) ? record : NULL;
}

bool replay_is_add_sound(const struct volume_store *store, const struct disk_record *record)
{
	return record->granules && record->index < MAX_CLUSTERS && record->cluster &&
	       record->cluster < superblock_clusters(&store->super);
}

/* These return -EBADMSG without a text for a record that cannot follow what came before it. */

static int replay_add(struct volume *volume, const struct disk_record *record, struct error *error)
{
	struct volume_store *store = volume->store;

	if (!replay_is_add_sound(store, record))
		return -EBADMSG;
	if (!map_own_leaf(&volume->map, record->index >> LEAF_SHIFT))
		return out_of_memory(error);
	if (store->space.is_counted &&
	    record->cluster != entry_cluster(map_get(&volume->map, record->index)) &&
	    !space_take(&store->space, &volume->map, record->cluster))
		return -EBADMSG;
	space_add_granules(store, &volume->map, record->index,
			   entry_make(record->cluster, record->granules, 0));
	return 0;
}

static int replay_clear(struct volume *volume, const struct disk_record *record,
			struct error *error)
{
	if (record->index % LEAF_ENTRIES + (uint64_t)record->count > LEAF_ENTRIES)
		return -EBADMSG;
	for (uint32_t i = 0; i < record->count; i++) {
		uint32_t index = record->index + i;

		if (!(entry_present(map_get(&volume->map, index)) & record->granules))
			continue;
		if (!map_own_leaf(&volume->map, index >> LEAF_SHIFT))
			return out_of_memory(error);
		space_clear_granules(volume->store, &volume->map, index, record->granules, false);
	}
	return 0;
}

static void sweep_all(struct volume_store *store, struct map_sweep sweep)
{
	while (!space_sweep(store, &sweep))
		continue;
}

static int replay_update(struct volume *volume, const struct disk_volume *disk, struct error *error)
{
	const struct volume *parent = volume_parent(volume);
	bool is_moved = disk->parent != volume->disk.parent;

	if (!is_volume_sound(volume->store, disk) || disk->id != volume->disk.id ||
	    uuid_compare(disk->uuid, volume->disk.uuid) != 0 ||
	    (volume->child_count && (is_moved || !(disk->flags & DISK_VOLUME_READ_ONLY))) ||
	    (is_moved && (!parent || (disk->parent && disk->parent != parent->disk.parent))))
		return -EBADMSG;
	for (uint32_t i = 0; is_moved && i < map_leaf_count(&parent->map); i++) {
		if (catalog_unshare_leaf(volume, volume->store->by_id[disk->parent], i) < 0)
			return out_of_memory(error);
	}
	catalog_update(volume, disk);
	if (is_moved)
		sweep_all(volume->store, (struct map_sweep){.child = &volume->map});
	return 0;
}

static int replay_change(struct volume_store *store, const struct disk_change *change,
			 struct error *error)
{
	struct volume *volume = catalog_by_id(store, change->record.volume);
	const struct disk_volume *disk = &change->volume;

	if (change->record.type == RECORD_CREATE)
		return is_new_volume_sound(store, disk) ? add_volume(store, disk, NULL, error)
							: -EBADMSG;
	if (!volume)
		return -EBADMSG;
	if (change->record.type == RECORD_UPDATE)
		return replay_update(volume, disk, error);
	if (change->record.type == RECORD_SNAPSHOT) {
		if (!is_new_volume_sound(store, disk) || disk->parent != volume->disk.parent ||
		    !(disk->flags & DISK_VOLUME_READ_ONLY) || volume->child_count)
			return -EBADMSG;
		return add_volume(store, disk, volume, error);
	}
	if (volume->child_count > 1)
		return -EBADMSG;
	space_guarantee(&store->space, &volume->map, 0);
	sweep_all(store, catalog_remove(volume));
	catalog_free_volume(volume);
	return 0;
}

static int replay_record(struct volume_store *store, const struct disk_record *record,
			 struct error *error)
{
	struct volume *volume = catalog_by_id(store, record->volume);

	if (record->type == RECORD_LOST)
		return 0;
	if (record_size(record) > sizeof(*record))
		return store->space.is_counted
			       ? -EBADMSG
			       : replay_change(store, (const struct disk_change *)record, error);
	if (!volume || volume->child_count)
		return -EBADMSG;
	if (record->type == RECORD_ADD || record->type == RECORD_ADD_CHECKED)
		return replay_add(volume, record, error);
	return record->type == RECORD_CLEAR ? replay_clear(volume, record, error) : -EBADMSG;
}

/*
 * A large store's maps are far larger than the cache, and records come in any order. Asking for
 * all of a block's entries first lets the misses overlap.
 */
static void prefetch_entries(const struct volume_store *store, struct disk_journal_header *header)
{
	for (struct disk_record *record = replay_next_record(header, NULL); record;
	     record = replay_next_record(header, record)) {
		const struct volume *volume = catalog_by_id(store, record->volume);
		const struct map_leaf *leaf =
			volume ? map_leaf_at(&volume->map, record->index >> LEAF_SHIFT) : NULL;

		if (leaf)
			__builtin_prefetch(&leaf->entries[record->index % LEAF_ENTRIES], 1);
	}
}

int replay_block(struct volume_store *store, struct disk_journal_header *header,
		 struct error *error)
{
	size_t replayed = 0;
	int result = 0;

	prefetch_entries(store, header);
	for (struct disk_record *record = replay_next_record(header, NULL); record && result == 0;
	     record = replay_next_record(header, record)) {
		result = replay_record(store, record, error);
		replayed += record_size(record);
	}
	if (result == -EBADMSG || (result == 0 && replayed != header->record_bytes))
		return format_damaged(error, "journal block %" PRIu64 " has an impossible record",
				      header->sequence);
	journal_restart(store, header->sequence + 1, header->checksum);
	return result;
}

static int count_leaf(struct volume *volume, struct map_leaf *leaf,
		      const struct map_leaf *inherited, struct error *error)
{
	struct space *space = &volume->store->space;
	unsigned mapped = 0, owned = 0, extras = 0;

	for (uint32_t i = 0; i < LEAF_ENTRIES; i++)
		cluster_set_prefetch(&space->free, entry_cluster(leaf_get(leaf, i)));
	for (uint32_t i = 0; i < LEAF_ENTRIES; i++) {
		uint64_t entry = leaf_get(leaf, i), above = leaf_get(inherited, i);

		mapped += entry != 0;
		extras += entry_is_extra(entry, above);
		if (entry_is_owned(entry, above)) {
			if (!cluster_set_take(&space->free, entry_cluster(entry)))
				return format_damaged(error, "cluster %u is used twice",
						      entry_cluster(entry));
			owned++;
			leaf_set(leaf, i, entry | entry_make(0, 0, entry_readable(entry)));
		} else if (entry_present(entry) & ~entry_present(above)) {
			return format_damaged(error, "a clone has data in its parent's cluster %u",
					      entry_cluster(entry));
		}
	}
	leaf->mapped = mapped;
	space_count(space, &volume->map, owned, extras);
	return 0;
}

static int count_volume(struct volume *volume, struct error *error)
{
	struct volume_map *map = &volume->map;

	for (uint32_t i = 0; i < map_leaf_count(map); i++) {
		struct map_leaf *leaf = map_leaf_at(map, i);

		if (!leaf)
			continue;
		if (!(map_slot(map, i) & SLOT_SHARED) &&
		    count_leaf(volume, leaf, map_leaf_at(map->parent, i), error) < 0)
			return error->code;
		counter_add(&map->mapped, leaf->mapped);
	}
	return 0;
}

static int compare_names(const void *left, const void *right)
{
	return strcmp(((const struct volume_info *)left)->name,
		      ((const struct volume_info *)right)->name);
}

static int compare_uuids(const void *left, const void *right)
{
	return memcmp(((const struct volume_info *)left)->uuid,
		      ((const struct volume_info *)right)->uuid, sizeof(uuid_t));
}

static bool has_twins(struct volume_info *infos, unsigned count,
		      int (*compare)(const void *left, const void *right))
{
	qsort(infos, count, sizeof(*infos), compare);
	for (unsigned i = 1; i < count; i++) {
		if (compare(&infos[i - 1], &infos[i]) == 0)
			return true;
	}
	return false;
}

static int check_identities(struct volume_store *store, struct error *error)
{
	unsigned count;
	struct volume_info *infos = volume_list(store, &count);

	if (!infos)
		return out_of_memory(error);

	bool is_ambiguous =
		has_twins(infos, count, compare_names) || has_twins(infos, count, compare_uuids);

	free(infos);
	return is_ambiguous ? format_damaged(error, "two volumes have one name or UUID") : 0;
}

int replay_finish(struct volume_store *store, struct error *error)
{
	const struct disk_area *area = &store->super.area;
	uint32_t clusters = superblock_clusters(&store->super),
		 after = area->start + area_size(area);

	if (space_widen(&store->space, clusters) < 0)
		return out_of_memory(error);
	space_add(store, 1, area->start - 1);
	space_add(store, after, clusters - after);
	list_for_each(struct volume, volume, &store->volumes, in_store) {
		if (count_volume(volume, error) < 0)
			return error->code;
		catalog_publish(volume);
	}
	store->space.is_counted = true;
	return check_identities(store, error);
}
