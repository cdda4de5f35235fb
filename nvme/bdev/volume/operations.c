/* SPDX-License-Identifier: BSD-3-Clause */
/* The calls that change volumes: what each refuses, and the change that it makes. */
#include "nvme/bdev/volume/change.h"

#include <errno.h>
#include <inttypes.h>
#include <time.h>
#include <uuid/uuid.h>

static int check_idle(const struct volume *volume, struct error *error)
{
	if (volume->busy_count)
		return error_set(
			error, -EBUSY,
			"volume %s takes part in an inflation or decoupling; wait for that",
			volume->disk.name);
	return 0;
}

static int check_writable(const struct volume *volume, int code, const char *action,
			  struct error *error)
{
	if (volume->disk.flags & DISK_VOLUME_READ_ONLY)
		return error_set(error, code,
				 "volume %s is read-only, so it cannot be %s; clone it",
				 volume->disk.name, action);
	return 0;
}

/* It has the turn even if it fails. */
static int begin_call(struct volume *volume, struct error *error)
{
	store_take_turn(volume->store);
	return check_idle(volume, error) ?: store_prepare_change(volume->store, error);
}

static int end_call(struct volume_store *store, int result)
{
	store_end_turn(store);
	return result;
}

static int set_name(const struct volume_store *store, struct disk_volume *disk, const char *name,
		    struct error *error)
{
	if (format_check_name(name, "volume", error) < 0)
		return error->code;
	list_for_each(struct volume, other, &store->volumes, in_store) {
		if (other->disk.id != disk->id && strcmp(other->disk.name, name) == 0)
			return error_set(error, -EEXIST,
					 "store %s has a volume %s already; choose another name",
					 store->label, name);
	}
	memset(disk->name, 0, sizeof(disk->name));
	memcpy(disk->name, name, strlen(name));
	return 0;
}

static int set_size(const struct volume_store *store, struct disk_volume *disk, uint64_t size,
		    struct error *error)
{
	uint64_t unit = store->size_unit;

	if (!size || size > VOLUME_MAX_SIZE / unit * unit)
		return error_set(error, -EINVAL,
				 "a volume's size must be more than 0 and at most %" PRIu64 " TiB",
				 VOLUME_MAX_SIZE >> 40);
	disk->size = howmany(size, unit) * unit;
	return 0;
}

static int set_identity(const struct volume_store *store, struct disk_volume *disk,
			const struct volume_options *options, struct error *error)
{
	if (set_name(store, disk, options->name, error) < 0)
		return error->code;
	if (uuid_is_null(options->uuid))
		uuid_generate_random(disk->uuid);
	else
		uuid_copy(disk->uuid, options->uuid);
	list_for_each(struct volume, other, &store->volumes, in_store) {
		if (memcmp(other->disk.uuid, disk->uuid, sizeof(disk->uuid)) == 0)
			return error_set(error, -EEXIST, "volume %s has that UUID; choose another",
					 other->disk.name);
	}
	if (store->volume_count >= store->max_volumes)
		return error_set(
			error, -ENOSPC,
			"store %s has %u volumes and snapshots, which is its limit; delete "
			"some",
			store->label, store->volume_count);
	for (disk->id = 1; store->by_id[disk->id];)
		disk->id++;
	disk->created_at = disk->created_at ?: (uint64_t)time(NULL);
	return 0;
}

/* With a `source` it is a snapshot of that. */
static struct volume *add_volume(struct volume_store *store, struct disk_volume *disk,
				 struct volume *source, const struct volume_options *options,
				 struct error *error)
{
	if (set_identity(store, disk, options, error) < 0)
		return NULL;

	struct volume_change change = {.type = source ? RECORD_SNAPSHOT : RECORD_CREATE,
				       .volume = catalog_alloc_volume(store, disk),
				       .source = source,
				       .pauses = source};

	if (!change.volume) {
		error_set(error, -ENOMEM, "volume %s: out of memory", disk->name);
		return NULL;
	}
	return volume_change_make(&change, error) == 0 ? change.volume : NULL;
}

struct volume *volume_create(struct volume_store *store, const struct volume_options *options,
			     struct error *error)
{
	struct disk_volume disk = {.flags = options->is_thick ? DISK_VOLUME_THICK : 0};
	struct volume *volume = NULL;

	store_take_turn(store);
	if (!set_size(store, &disk, options->size, error) && !store_prepare_change(store, error))
		volume = add_volume(store, &disk, NULL, options, error);
	store_end_turn(store);
	return volume;
}

struct volume *volume_snapshot(struct volume *volume, const struct volume_options *options,
			       struct error *error)
{
	struct volume *snapshot = NULL;

	if (!begin_call(volume, error) && !check_writable(volume, -EINVAL, "snapshotted", error)) {
		struct disk_volume disk = {.parent = volume->disk.parent,
					   .flags = DISK_VOLUME_READ_ONLY | DISK_VOLUME_SNAPSHOT,
					   .size = volume->disk.size};

		snapshot = add_volume(volume->store, &disk, volume, options, error);
	}
	store_end_turn(volume->store);
	return snapshot;
}

static int check_clonable(const struct volume *snapshot, struct error *error)
{
	if (!(snapshot->disk.flags & DISK_VOLUME_READ_ONLY))
		return error_set(error, -EINVAL,
				 "volume %s can be written; take a snapshot of it, and clone that",
				 snapshot->disk.name);
	/* A busy volume that has children is only being copied from. */
	return snapshot->child_count ? 0 : check_idle(snapshot, error);
}

struct volume *volume_clone(struct volume *snapshot, const struct volume_options *options,
			    struct error *error)
{
	struct volume_store *store = snapshot->store;
	struct volume *clone = NULL;

	store_take_turn(store);
	if (!check_clonable(snapshot, error) && !store_prepare_change(store, error)) {
		struct disk_volume disk = {.parent = snapshot->disk.id,
					   .size = snapshot->disk.size};

		clone = add_volume(store, &disk, NULL, options, error);
	}
	store_end_turn(store);
	return clone;
}

static struct volume_change update_of(struct volume *volume)
{
	return (struct volume_change){RECORD_UPDATE, volume, .next = volume->disk};
}

/* The tail is discarded after the new size is durable, and again before it could show. */
static int change_size(struct volume *volume, uint64_t size, struct error *error)
{
	struct volume_change change = update_of(volume);
	struct error ignored;

	change.next.size = size;
	change.pauses = change.next.size < volume->disk.size;
	if (!change.pauses && volume_discard_tail(volume, error) < 0)
		return error->code;
	if (volume_change_make(&change, error) < 0)
		return error->code;
	if (change.pauses)
		volume_discard_tail(volume, &ignored);
	return 0;
}

static int resize(struct volume *volume, uint64_t size, struct error *error)
{
	struct disk_volume rounded = {0};

	return check_writable(volume, -EPERM, "resized", error)
		       ?: set_size(volume->store, &rounded, size, error)
				  ?: change_size(volume, rounded.size, error);
}

int volume_resize(struct volume *volume, uint64_t size, struct error *error)
{
	return end_call(volume->store, begin_call(volume, error) ?: resize(volume, size, error));
}

static int rename_volume(struct volume *volume, const char *name, struct error *error)
{
	struct volume_change change = update_of(volume);

	return set_name(volume->store, &change.next, name, error)
		       ?: volume_change_make(&change, error);
}

int volume_rename(struct volume *volume, const char *name, struct error *error)
{
	return end_call(volume->store,
			begin_call(volume, error) ?: rename_volume(volume, name, error));
}

/* Its UUID cannot stand for its content: a copy of the store may have written other data to it. */
static int protect(struct volume *volume, struct error *error)
{
	struct volume_change change = update_of(volume);
	uint64_t halves[2];

	if (volume->disk.flags & DISK_VOLUME_READ_ONLY)
		return 0;
	uuid_generate_random((uint8_t *)halves);
	change.next.content_id = halves[0] ^ halves[1];
	change.next.flags |= DISK_VOLUME_READ_ONLY;
	change.pauses = true;
	return volume_change_make(&change, error);
}

int volume_set_read_only(struct volume *volume, struct error *error)
{
	return end_call(volume->store, begin_call(volume, error) ?: protect(volume, error));
}

/* It starts with its base's size, so that what the base maps beyond that never shows. */
static int begin_import(struct volume_store *store, const struct volume_import *import,
			struct volume **volume, struct error *error)
{
	struct volume *base = import->base;
	struct disk_volume disk = {.parent = base ? base->disk.id : 0,
				   .flags = DISK_VOLUME_UNFINISHED,
				   .content_id = import->file_id,
				   .size = base ? base->disk.size : import->size,
				   .created_at = import->created_at};

	if (!import->size || import->size % GRANULE_SIZE || import->size > VOLUME_MAX_SIZE)
		return error_set(error, -EINVAL,
				 "the size must be whole 4 KiB, and at most %" PRIu64 " TiB",
				 VOLUME_MAX_SIZE >> 40);
	if ((base && check_clonable(base, error) < 0) || store_prepare_change(store, error) < 0)
		return error->code;
	if (!*volume)
		*volume = add_volume(store, &disk, NULL,
				     &(struct volume_options){.name = import->name}, error);
	if (!*volume)
		return error->code;
	if (!((*volume)->disk.flags & DISK_VOLUME_UNFINISHED) ||
	    (*volume)->disk.size == import->size)
		return 0;
	return store_prepare_change(store, error) ?: change_size(*volume, import->size, error);
}

int volume_begin_import(struct volume_store *store, const struct volume_import *import,
			struct volume **volume, struct error *error)
{
	store_take_turn(store);
	return end_call(store, begin_import(store, import, volume, error));
}

static int advance_import(struct volume *volume, uint64_t offset, struct error *error)
{
	struct volume_change change = update_of(volume);

	change.next.imported =
		offset == volume->disk.size ? clusters_for(offset) : offset >> CLUSTER_SHIFT;
	if (!(volume->disk.flags & DISK_VOLUME_UNFINISHED) ||
	    change.next.imported <= volume->disk.imported)
		return 0;
	return volume_change_make(&change, error);
}

int volume_advance_import(struct volume *volume, uint64_t offset, struct error *error)
{
	return end_call(volume->store,
			begin_call(volume, error) ?: advance_import(volume, offset, error));
}

static int finish_import(struct volume *volume, uint64_t content_id, struct error *error)
{
	struct volume_change change = update_of(volume);

	if (!(volume->disk.flags & DISK_VOLUME_UNFINISHED))
		return 0;
	if (volume->disk.imported < clusters_for(volume->disk.size))
		return error_set(error, -ESTALE, "the import of volume %s has not reached its end",
				 volume->disk.name);
	change.next.flags = DISK_VOLUME_READ_ONLY | DISK_VOLUME_SNAPSHOT;
	change.next.imported = 0;
	change.next.content_id = content_id;
	change.pauses = true;
	if (volume_change_make(&change, error) < 0)
		return error->code;
	catalog_publish(volume);
	return 0;
}

int volume_finish_import(struct volume *volume, uint64_t content_id, struct error *error)
{
	return end_call(volume->store,
			begin_call(volume, error) ?: finish_import(volume, content_id, error));
}

static int delete_volume(struct volume *volume, struct error *error)
{
	if (volume->child_count > 1)
		return error_set(
			error, -EBUSY,
			"snapshot %s has %u children; delete, inflate or decouple all but one",
			volume->disk.name, volume->child_count);
	return volume_change_make(&(struct volume_change){RECORD_DELETE, .volume = volume}, error);
}

int volume_delete(struct volume *volume, struct error *error)
{
	struct volume_store *store = volume->store;

	return end_call(store, begin_call(volume, error) ?: delete_volume(volume, error));
}

static void reserve_all(struct home_call *call)
{
	struct volume *volume = call->argument;
	uint64_t count = clusters_for(volume->disk.size);
	bool has_space = space_can_guarantee(&call->store->space, &volume->map, count);

	if (has_space)
		space_guarantee(&call->store->space, &volume->map, count);
	home_call_end(call, has_space ? 0 : -ENOSPC);
}

static void reserve_nothing(struct home_call *call)
{
	space_guarantee(&call->store->space, &((struct volume *)call->argument)->map, 0);
	home_call_end(call, 0);
}

static void count_busy(struct volume *const volumes[3], int change)
{
	for (unsigned i = 0; i < 3; i++) {
		if (volumes[i])
			volumes[i]->busy_count += change;
	}
}

/* Makes it a child of `kept`, or of none. It gives up the turn while it copies. */
static int leave_parent(struct volume *volume, struct volume *kept, uint32_t flags,
			struct error *error)
{
	struct volume *const involved[] = {volume, volume_parent(volume), kept};
	struct volume_change change = update_of(volume);

	count_busy(involved, 1);
	store_end_turn(volume->store);

	int result = volume_unshare(volume, kept, error);

	store_take_turn(volume->store);
	count_busy(involved, -1);
	change.next.parent = kept ? kept->disk.id : 0;
	change.next.flags |= flags;
	return result ?: store_prepare_change(volume->store, error) ?: volume_change_make(&change, error);
}

static int check_childless(const struct volume *volume, struct error *error)
{
	if (volume->child_count)
		return error_set(
			error, -EBUSY,
			"snapshot %s has children, which share its blocks; do this to them",
			volume->disk.name);
	return 0;
}

static int inflate(struct volume *volume, struct error *error)
{
	if (volume->disk.flags & DISK_VOLUME_THICK)
		return 0;
	if (check_childless(volume, error) < 0)
		return error->code;
	if (home_call(volume->store, reserve_all, volume) < 0)
		return error_set(error, -ENOSPC,
				 "volume %s: store %s has no room for all of it; delete something, "
				 "or grow the store",
				 volume->disk.name, volume->store->label);
	if (leave_parent(volume, NULL, DISK_VOLUME_THICK, error) == 0)
		return 0;
	home_call(volume->store, reserve_nothing, volume);
	return error->code;
}

int volume_inflate(struct volume *volume, struct error *error)
{
	return end_call(volume->store, begin_call(volume, error) ?: inflate(volume, error));
}

static int decouple(struct volume *volume, struct error *error)
{
	if (!volume_parent(volume))
		return error_set(error, -EINVAL, "volume %s has no parent to decouple it from",
				 volume->disk.name);
	return check_childless(volume, error)
		       ?: leave_parent(volume, volume_parent(volume_parent(volume)), 0, error);
}

int volume_decouple(struct volume *volume, struct error *error)
{
	return end_call(volume->store, begin_call(volume, error) ?: decouple(volume, error));
}
