/* SPDX-License-Identifier: BSD-3-Clause */
/* The tree of a store's volumes, and what listings say of it. */
#include "nvme/bdev/volume/store.h"
#include "nvme/support/cache_lines.h"

#include <errno.h>
#include <uuid/uuid.h>

struct volume *catalog_alloc_volume(struct volume_store *store, const struct disk_volume *disk)
{
	struct volume *volume = cache_lines_alloc_zeroed(sizeof(*volume));
	uint32_t block_size = 1U << store->block_shift;
	char name[UUID_STR_LEN];
	struct bdev_options options = {
		.name = name,
		.block_count = disk->size / block_size,
		.block_size = block_size,
		.physical_block_size =
			MAX(block_size, MIN(store->base->physical_block_size, GRANULE_SIZE)),
	};
	struct error error;

	uuid_unparse_lower(disk->uuid, name);
	uuid_copy(options.uuid, disk->uuid);
	if (!volume || bdev_init(&volume->bdev, &bdev_volume_kind, &options, &error) < 0) {
		free(volume);
		return NULL;
	}
	bdev_stack_adopt(&store->stack, &volume->bdev);
	volume->bdev.can_deallocate = volume->bdev.deallocated_reads_zeros = true;
	volume->bdev.hints = (struct ns_hints){
		.write_granularity = GRANULE_SIZE / block_size,
		.write_alignment = GRANULE_SIZE / block_size,
		.deallocate_granularity = CLUSTER_SIZE / block_size,
		.deallocate_alignment = CLUSTER_SIZE / block_size,
	};
	volume->store = store;
	volume->disk = *disk;
	return volume;
}

void catalog_free_volume(struct volume *volume)
{
	map_destroy(&volume->map);
	free(volume->bdev.histogram);
	free(volume);
}

static struct volume_map *map_of(struct volume *volume)
{
	return volume ? &volume->map : NULL;
}

/* Puts in force what `disk` says. */
static void enforce(struct volume *volume)
{
	const struct disk_volume *disk = &volume->disk;

	volume->size = disk->size;
	if (disk->flags & DISK_VOLUME_READ_ONLY || volume->store->is_read_only)
		volume->gate = GATE_CLOSED;
	else if (volume->gate == GATE_CLOSED)
		volume->gate = GATE_OPEN;
	space_guarantee(&volume->store->space, &volume->map,
			disk->flags & DISK_VOLUME_THICK ? clusters_for(disk->size) : 0);
}

static void count_child(struct volume *parent, int change)
{
	if (parent)
		parent->child_count += change;
}

static void link_before(struct volume *volume, struct list *next)
{
	list_append(next, &volume->in_store);
	volume->store->by_id[volume->disk.id] = volume;
	volume->store->volume_count++;
	enforce(volume);
}

/* Until the sweep has passed, the old parent still decides what the volume owns. */
static void set_parent(struct volume *volume, struct volume *parent)
{
	struct volume_map *map = &volume->map;

	count_child(volume_parent(volume), -1);
	count_child(parent, 1);
	map->former_parent = map->former_parent ? NULL : map->parent; /* NULL: this undoes it */
	map->rebased = 0;
	map->parent = map_of(parent);
	volume->disk.parent = parent ? parent->disk.id : 0;
}

int catalog_add(struct volume *volume)
{
	struct volume_store *store = volume->store;
	struct volume *parent = store->by_id[volume->disk.parent];

	if (map_inherit(&volume->map, map_of(parent)) < 0)
		return -ENOMEM;
	pthread_mutex_lock(&store->catalog_lock);
	count_child(parent, 1);
	link_before(volume, &store->volumes);
	pthread_mutex_unlock(&store->catalog_lock);
	return 0;
}

int catalog_add_snapshot(struct volume *snapshot, struct volume *volume)
{
	struct volume_store *store = volume->store;

	pthread_mutex_lock(&store->catalog_lock);
	space_guarantee(&store->space, &volume->map, 0);

	int result = map_snapshot(&volume->map, &snapshot->map);

	if (result == 0) {
		snapshot->child_count = 1;
		volume->disk.parent = snapshot->disk.id;
		volume->disk.flags &= ~DISK_VOLUME_THICK;
		link_before(snapshot, &volume->in_store);
	}
	enforce(volume);
	pthread_mutex_unlock(&store->catalog_lock);
	return result;
}

void catalog_update(struct volume *volume, const struct disk_volume *disk)
{
	struct volume_store *store = volume->store;

	pthread_mutex_lock(&store->catalog_lock);
	if (disk->parent != volume->disk.parent)
		set_parent(volume, store->by_id[disk->parent]);
	volume->disk = *disk;
	enforce(volume);
	pthread_mutex_unlock(&store->catalog_lock);
}

int catalog_unshare_leaf(struct volume *volume, const struct volume *new_parent,
			 uint32_t leaf_index)
{
	const struct map_leaf *kept = new_parent ? map_leaf_at(&new_parent->map, leaf_index) : NULL;

	if (map_leaf_at(&volume->map, leaf_index) == kept)
		return 0;
	return map_own_leaf(&volume->map, leaf_index) ? 0 : -ENOMEM;
}

/* Children come after their parent. */
static struct volume *find_child(const struct volume *parent)
{
	const struct list *node = &parent->in_store;

	if (!parent->child_count)
		return NULL;
	while (volume_parent(container_of(node, struct volume, in_store)) != parent)
		node = node->next;
	return container_of(node, struct volume, in_store);
}

struct map_sweep catalog_remove(struct volume *volume)
{
	struct volume_store *store = volume->store;
	struct volume *child = find_child(volume);

	pthread_mutex_lock(&store->catalog_lock);
	if (child)
		set_parent(child, volume_parent(volume));
	count_child(volume_parent(volume), -1);
	list_remove(&volume->in_store);
	store->by_id[volume->disk.id] = NULL;
	store->volume_count--;
	pthread_mutex_unlock(&store->catalog_lock);
	return (struct map_sweep){.deleted = &volume->map, .child = map_of(child)};
}

void catalog_put_back(const struct map_sweep *sweep)
{
	struct volume *volume = volume_of_map(sweep->deleted), *child = volume_of_map(sweep->child);
	struct volume_store *store = volume->store;

	pthread_mutex_lock(&store->catalog_lock);
	count_child(volume_parent(volume), 1);
	link_before(volume, child ? &child->in_store : &store->volumes);
	if (child)
		set_parent(child, volume);
	pthread_mutex_unlock(&store->catalog_lock);
}

void catalog_publish(struct volume *volume)
{
	volume->bdev.block_count = volume->disk.size / volume->bdev.block_size;
	volume->bdev.is_read_only = volume->gate == GATE_CLOSED;
	pthread_mutex_lock(&volume->store->catalog_lock);
	volume->is_published = true;
	pthread_mutex_unlock(&volume->store->catalog_lock);
}

struct bdev *volume_bdev(struct volume *volume)
{
	return &volume->bdev;
}

struct volume *volume_of(const struct bdev *bdev)
{
	return bdev && bdev->kind == &bdev_volume_kind ? container_of(bdev, struct volume, bdev)
						       : NULL;
}

struct volume_store *volume_get_store(const struct volume *volume)
{
	return volume->store;
}

uint64_t volume_mapped_bytes(const struct volume *volume)
{
	return cluster_offset(counter_read(&volume->map.mapped));
}

static uint64_t content_id_of(const struct disk_volume *disk)
{
	uint64_t halves[2];

	memcpy(halves, disk->uuid, sizeof(halves));
	return (disk->content_id ?: halves[0] ^ halves[1]) & INT64_MAX;
}

static void describe(struct volume *volume, struct volume_info *info)
{
	const struct disk_volume *disk = &volume->disk;
	const struct volume *parent = volume_parent(volume);
	bool is_thick = disk->flags & DISK_VOLUME_THICK;

	*info = (struct volume_info){
		.volume = volume,
		.child_count = volume->child_count,
		.created_at = disk->created_at,
		.size = disk->size,
		.mapped = volume_mapped_bytes(volume),
		.allocated = cluster_offset(is_thick ? clusters_for(disk->size)
						     : counter_read(&volume->map.owned)),
		.is_thick = is_thick,
		.is_read_only = disk->flags & DISK_VOLUME_READ_ONLY,
		.is_snapshot = disk->flags & DISK_VOLUME_SNAPSHOT || volume->child_count,
		.is_unfinished = disk->flags & DISK_VOLUME_UNFINISHED,
		.imported = MIN(cluster_offset(disk->imported), disk->size),
		.content_id = content_id_of(disk),
	};
	memcpy(info->name, disk->name, sizeof(info->name));
	uuid_copy(info->uuid, disk->uuid);
	if (parent) {
		memcpy(info->parent_name, parent->disk.name, sizeof(info->parent_name));
		uuid_copy(info->parent_uuid, parent->disk.uuid);
	}
}

void volume_get_info(struct volume *volume, struct volume_info *info)
{
	pthread_mutex_lock(&volume->store->catalog_lock);
	describe(volume, info);
	pthread_mutex_unlock(&volume->store->catalog_lock);
}

static struct volume *find(struct volume_store *store,
			   bool (*matches)(const struct disk_volume *disk, const void *key),
			   const void *key)
{
	struct volume *found = NULL;

	pthread_mutex_lock(&store->catalog_lock);
	list_for_each(struct volume, volume, &store->volumes, in_store) {
		if (volume->is_published && !volume->bdev.is_leaving &&
		    matches(&volume->disk, key)) {
			found = volume;
			break;
		}
	}
	pthread_mutex_unlock(&store->catalog_lock);
	return found;
}

static bool has_name(const struct disk_volume *disk, const void *name)
{
	return strcmp(disk->name, name) == 0;
}

static bool has_uuid(const struct disk_volume *disk, const void *uuid)
{
	return uuid_compare(disk->uuid, uuid) == 0;
}

static bool has_content(const struct disk_volume *disk, const void *content_id)
{
	return (disk->flags & (DISK_VOLUME_READ_ONLY | DISK_VOLUME_UNFINISHED)) ==
		       DISK_VOLUME_READ_ONLY &&
	       content_id_of(disk) == *(const uint64_t *)content_id;
}

struct volume *volume_find(struct volume_store *store, const char *name)
{
	return find(store, has_name, name);
}

struct volume *volume_find_by_uuid(struct volume_store *store, const uint8_t uuid[16])
{
	return find(store, has_uuid, uuid);
}

struct volume *volume_find_by_content(struct volume_store *store, uint64_t content_id)
{
	return find(store, has_content, &content_id);
}

struct volume_info *volume_list(struct volume_store *store, unsigned *count)
{
	pthread_mutex_lock(&store->catalog_lock);

	struct volume_info *infos = malloc((store->volume_count + 1) * sizeof(*infos));

	*count = 0;
	list_for_each(struct volume, volume, &store->volumes, in_store) {
		if (infos && volume->is_published)
			describe(volume, &infos[(*count)++]);
	}
	pthread_mutex_unlock(&store->catalog_lock);
	return infos;
}

void volume_store_get_info(struct volume_store *store, struct volume_store_info *info)
{
	const struct space *space = &store->space;

	pthread_mutex_lock(&store->catalog_lock);
	*info = (struct volume_store_info){
		.base = store->base,
		.block_size = store->super.block_size,
		.size_unit = store->super.size_unit,
		.capacity = cluster_offset(counter_read(&space->capacity)),
		.used = cluster_offset(counter_read(&space->used)),
		.available = cluster_offset(space_available(space)),
		.refused_writes = counter_read(&space->refused_writes),
		.max_volumes = store->super.max_volumes,
		.is_read_only = store->is_read_only,
		.has_failed = store->health != STORE_HEALTHY,
	};
	memcpy(info->name, store->super.name, sizeof(info->name));
	uuid_copy(info->uuid, store->super.uuid);
	pthread_mutex_unlock(&store->catalog_lock);
}

struct volume_totals volume_store_get_totals(struct volume_store *store)
{
	struct volume_totals totals = {0};

	pthread_mutex_lock(&store->catalog_lock);
	list_for_each(struct volume, volume, &store->volumes, in_store) {
		totals.count += volume->is_published;
		totals.unfinished +=
			volume->is_published && volume->disk.flags & DISK_VOLUME_UNFINISHED;
		if (volume->is_published && !(volume->disk.flags & DISK_VOLUME_READ_ONLY))
			totals.provisioned += volume->disk.size;
	}
	pthread_mutex_unlock(&store->catalog_lock);
	return totals;
}
