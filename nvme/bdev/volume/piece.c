/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The I/O that changes a map, at the store's home. A write locks the granules that it touches, or
 * all of a shared cluster, from its start until its record is written. While it waits to start it
 * holds nothing, and then looks at the map afresh.
 */
#include "nvme/bdev/volume/piece.h"

#include <errno.h>

#define STATUS_FULL (NVME_SC_CAP_EXCEEDED | NVME_SC_DNR)

static void attempt(struct piece *piece);

static struct piece *piece_of_waiter(struct store_waiter *waiter)
{
	return container_of(waiter, struct piece, waiter);
}

static struct piece *piece_of_io(struct bdev_io *io)
{
	return container_of(io, struct piece, child.core.io);
}

static struct store_waiter *then(struct piece *piece, void (*resume)(struct store_waiter *waiter))
{
	piece->waiter.resume = resume;
	return &piece->waiter;
}

static struct list *locks_at(const struct volume *volume, uint32_t index)
{
	return &volume->store->locks[(index + volume->disk.id * 37) % LOCK_BUCKETS];
}

static struct piece *find_lock(const struct volume *volume, uint32_t index, unsigned granules)
{
	list_for_each(struct piece, other, locks_at(volume, index), in_locks) {
		if (other->volume == volume && other->index == index && other->locked & granules)
			return other;
	}
	return NULL;
}

bool piece_is_at(const struct volume *volume, uint32_t index)
{
	return find_lock(volume, index, ALL_GRANULES);
}

static void unlock(struct piece *piece)
{
	struct volume *volume = piece->volume;

	if (!piece->locked)
		return;
	piece->locked = 0;
	list_remove(&piece->in_locks);
	home_wake_all(volume->store, &piece->blocked, NVME_SC_SUCCESS);
	if (piece->holds_new_cluster)
		space_release(volume->store, &volume->map, piece->cluster);
	piece->holds_new_cluster = false;

	uint64_t entry = map_get(&volume->map, piece->index);

	if (entry && !entry_present(entry) && !piece_is_at(volume, piece->index))
		space_set_entry(volume->store, &volume->map, piece->index, 0);
}

static void finish(struct piece *piece, nvme_status_t status)
{
	unlock(piece);
	piece->status = status;
	piece->done(piece);
}

static void attempt_after_recovery(struct store_waiter *waiter)
{
	if (waiter->status)
		finish(piece_of_waiter(waiter), waiter->status);
	else
		attempt(piece_of_waiter(waiter));
}

/* Whether the piece has been restarted or ended, because the store has failed since its start. */
static bool has_given_way(struct piece *piece)
{
	struct volume_store *store = piece->volume->store;

	if (store->health == STORE_HEALTHY && store->failure_count == piece->failure_count)
		return false;
	if (piece->has_restarted) {
		finish(piece, store->failure);
		return true;
	}
	piece->has_restarted = true;
	unlock(piece);
	home_wake(store, then(piece, attempt_after_recovery), NVME_SC_SUCCESS);
	return true;
}

static void attempt_again(struct store_waiter *waiter)
{
	if (!has_given_way(piece_of_waiter(waiter)))
		attempt(piece_of_waiter(waiter));
}

static void finish_flushed(struct store_waiter *waiter)
{
	struct piece *piece = piece_of_waiter(waiter);

	if (has_given_way(piece))
		return;
	journal_vouch_soon(piece->volume->store);
	if (piece->kind == PIECE_FLUSH && piece->volume->has_lost_writes) {
		piece->volume->has_lost_writes = false;
		finish(piece, bdev_status_from_errno(EIO, BDEV_FLUSH) | NVME_SC_DNR);
	} else {
		finish(piece, NVME_SC_SUCCESS);
	}
}

/* From here on, workers overwrite these granules themselves. */
static void make_writable(struct piece *piece)
{
	struct volume *volume = piece->volume;
	struct map_leaf *leaf = map_leaf_at(&volume->map, piece->index >> LEAF_SHIFT);
	unsigned granules = piece->locked;

	unlock(piece);
	if (!piece_is_at(volume, piece->index))
		granules = ALL_GRANULES;

	uint64_t entry = leaf_get(leaf, piece->index);

	leaf_set(leaf, piece->index, entry | entry_make(0, 0, entry_readable(entry) & granules));
}

static void finish_recorded(struct store_waiter *waiter)
{
	struct piece *piece = piece_of_waiter(waiter);

	if (has_given_way(piece))
		return;
	if (piece->locked)
		make_writable(piece);
	if (piece->must_be_durable)
		journal_await_flush(piece->volume->store, then(piece, finish_flushed));
	else
		finish(piece, NVME_SC_SUCCESS);
}

static void append_record(struct piece *piece)
{
	struct volume *volume = piece->volume;
	struct volume_store *store = volume->store;
	struct disk_record record = {.type = RECORD_ADD,
				     .granules = piece->added,
				     .volume = volume->disk.id,
				     .index = piece->index,
				     .cluster = piece->cluster};
	uint64_t added = entry_make(piece->cluster, piece->added, 0);

	if (piece->is_checked) {
		record.type = RECORD_ADD_CHECKED;
		record.checksum = granules_checksum(store->granules_key, piece->added, piece->data,
						    piece->start);
		added = entry_make(piece->cluster, 0, piece->added);
		journal_note_unsettled(store, &(struct unsettled_write){
						      volume, store->journal.sealed,
						      record.checksum, piece->index, piece->added});
	}
	journal_append(store, &record, sizeof(record));
	piece->holds_new_cluster = false;
	space_add_granules(store, &volume->map, piece->index, added);
}

/* The data is durable, or the record is to have its checksum. */
static void record_write(struct store_waiter *waiter)
{
	struct piece *piece = piece_of_waiter(waiter);
	struct volume_store *store = piece->volume->store;

	if (has_given_way(piece))
		return;
	if (piece->is_checked &&
	    (piece->volume->flushes_first || !journal_has_unsettled_room(store, piece->added))) {
		piece->is_checked = false;
		journal_await_flush(store, then(piece, record_write));
	} else if (!journal_make_room(store, sizeof(struct disk_record))) {
		home_wait(store, &store->journal.awaiting_room, then(piece, record_write));
	} else {
		append_record(piece);
		journal_await_write(store, then(piece, finish_recorded));
	}
}

static void end_write(struct bdev_io *io)
{
	struct piece *piece = piece_of_io(io);
	struct volume_store *store = piece->volume->store;

	if (io->status)
		finish(piece, io->status);
	else if (!piece->added)
		finish_recorded(&piece->waiter);
	else if (piece->is_checked || !store->base->has_write_cache)
		record_write(&piece->waiter);
	else
		journal_await_flush(store, then(piece, record_write));
}

static void write_range(struct piece *piece, uint32_t start, uint32_t end, uint8_t *data)
{
	home_submit(piece->volume->store, &piece->child.core.io, BDEV_WRITE,
		    cluster_offset(piece->cluster) + start, end - start, data, end_write);
}

/* Writes part of the buffer, which has data in the `kept` granules, with the piece's on top. */
static void write_buffer(struct piece *piece, uint32_t start, uint32_t end, unsigned kept)
{
	uint8_t *buffer = piece->child.core.own_buffer;

	for (uint32_t at = start & ~(GRANULE_SIZE - 1); at < end; at += GRANULE_SIZE) {
		if (!(kept >> (at >> GRANULE_SHIFT) & 1))
			memset(buffer + at, 0, GRANULE_SIZE);
	}
	if (piece->data)
		memcpy(buffer + piece->start, piece->data, piece->end - piece->start);
	else
		memset(buffer + piece->start, 0, piece->end - piece->start);
	write_range(piece, start, end, buffer + start);
}

static unsigned touched_by(const struct piece *piece)
{
	return piece->start < piece->end ? granules_touched(piece->start, piece->end) : 0;
}

/* The granules that have data of which some must stay. */
static unsigned kept_by(const struct piece *piece)
{
	uint32_t start = align_up(piece->start, GRANULE_SIZE),
		 end = piece->end & ~(GRANULE_SIZE - 1);

	return entry_present(map_get(&piece->volume->map, piece->index)) &
	       ~(start < end ? granules_touched(start, end) : 0);
}

static void end_copy_read(struct bdev_io *io)
{
	struct piece *piece = piece_of_io(io);

	if (io->status)
		finish(piece, io->status);
	else
		write_buffer(piece, granules_start(piece->added), granules_end(piece->added),
			     kept_by(piece));
}

static void copy_and_write(struct piece *piece, uint32_t source, unsigned kept)
{
	uint8_t *buffer = piece->child.core.own_buffer;
	uint32_t start = granules_start(kept);

	home_submit(piece->volume->store, &piece->child.core.io, BDEV_READ,
		    cluster_offset(source) + start, granules_end(kept) - start, buffer + start,
		    end_copy_read);
}

/* A granule that gets its first data is written whole. */
static void write_data(struct piece *piece, bool may_check)
{
	uint32_t start = piece->start, end = piece->end;

	if (piece->added) {
		start = MIN(start, granules_start(piece->added));
		end = MAX(end, granules_end(piece->added));
	}
	if (!piece->data || start != piece->start || end != piece->end) {
		write_buffer(piece, start, end, 0);
		return;
	}
	piece->is_checked = may_check;
	write_range(piece, start, end, piece->data);
}

/* Returns whether the piece now waits for another, or for unsettled data. */
static bool wait_for_granules(struct piece *piece, unsigned granules, uint64_t entry)
{
	struct piece *other = find_lock(piece->volume, piece->index, granules);

	if (other)
		list_append(&other->blocked, &then(piece, attempt_again)->in_list);
	else if (entry_unsettled(entry) & granules)
		journal_await_settling(piece->volume->store, then(piece, attempt_again));
	return other || entry_unsettled(entry) & granules;
}

/* Returns whether it has one. Otherwise it waits, or has ended. */
static bool take_cluster(struct piece *piece)
{
	struct volume_map *map = &piece->volume->map;
	struct volume_store *store = piece->volume->store;

	if (!space_reserved_for(map) && !space_available(&store->space)) {
		counter_add(&store->space.refused_writes, piece->kind == PIECE_WRITE);
		finish(piece, STATUS_FULL);
		return false;
	}
	if (!map_own_leaf(map, piece->index >> LEAF_SHIFT)) {
		finish(piece, NVME_SC_INTERNAL);
		return false;
	}
	piece->cluster = space_allocate(&store->space, map);
	if (!piece->cluster)
		home_wait(store, &store->space.awaiting_clusters, then(piece, attempt_again));
	return piece->cluster;
}

static bool has_nothing_to_write(const struct piece *piece, uint64_t entry, bool is_shared)
{
	if (piece->kind == PIECE_COPY)
		return !is_shared || entry_is_shared(entry, map_get(piece->keeper, piece->index));
	return !piece->data && !(entry_present(entry) & touched_by(piece));
}

static void start_write(struct piece *piece)
{
	struct volume_store *store = piece->volume->store;
	struct volume_map *map = &piece->volume->map;
	uint64_t entry = map_get(map, piece->index);
	bool is_shared = entry_is_shared(entry, map_get_inherited(map, piece->index));
	unsigned granules = is_shared ? ALL_GRANULES : touched_by(piece);

	if (has_nothing_to_write(piece, entry, is_shared)) {
		journal_await_write(store, then(piece, finish_recorded));
		return;
	}
	piece->cluster = entry_cluster(entry);
	if (wait_for_granules(piece, granules, entry) ||
	    ((is_shared || !entry) && !take_cluster(piece)))
		return;
	piece->locked = granules;
	list_append(locks_at(piece->volume, piece->index), &piece->in_locks);
	piece->is_checked = false;
	piece->holds_new_cluster = is_shared;
	if (is_shared) {
		piece->added = entry_present(entry) | touched_by(piece);
		if (kept_by(piece))
			copy_and_write(piece, entry_cluster(entry), kept_by(piece));
		else
			write_data(piece, false);
		return;
	}
	if (!entry)
		space_set_entry(store, map, piece->index, entry_make(piece->cluster, 0, 0));
	piece->added = granules & ~entry_present(entry);
	write_data(piece,
		   store->base->has_write_cache &&
			   !space_has_late_writes(&store->space,
						  map_leaf_at(map, piece->index >> LEAF_SHIFT)));
}

/* Clears the granules in the piece's first cluster, which has data in some. */
static nvme_status_t clear_entry(struct piece *piece, uint64_t entry, unsigned granules)
{
	struct volume *volume = piece->volume;
	struct space *space = &volume->store->space;
	uint64_t inherited = map_get_inherited(&volume->map, piece->index);

	if (space->extras >= space->max_extras && !entry_is_extra(entry, inherited) &&
	    entry_is_extra(entry & ~entry_make(0, granules, granules), inherited))
		return STATUS_FULL;
	if (!map_own_leaf(&volume->map, piece->index >> LEAF_SHIFT))
		return NVME_SC_INTERNAL;
	space_clear_granules(volume->store, &volume->map, piece->index, granules,
			     piece_is_at(volume, piece->index));
	return NVME_SC_SUCCESS;
}

/* It takes no lock, since it changes the map at once. */
static void start_clear(struct piece *piece)
{
	struct volume_store *store = piece->volume->store;
	struct disk_record record = {.type = RECORD_CLEAR,
				     .granules = touched_by(piece),
				     .volume = piece->volume->disk.id,
				     .index = piece->index};
	nvme_status_t status = NVME_SC_SUCCESS;

	if (!journal_make_room(store, sizeof(record))) {
		home_wait(store, &store->journal.awaiting_room, then(piece, attempt_again));
		return;
	}
	for (; piece->count; piece->index++, piece->count--) {
		uint64_t entry = map_get(&piece->volume->map, piece->index);

		if (!(entry_present(entry) & record.granules))
			continue;
		if (wait_for_granules(piece, record.granules, entry))
			break;
		status = clear_entry(piece, entry, record.granules);
		if (status)
			break;
		record.count = piece->index + 1 - record.index;
	}
	if (record.count)
		journal_append(store, &record, sizeof(record));
	if (status)
		finish(piece, status);
	else if (!piece->count) /* even with no record: it may rest on another's */
		journal_await_write(store, then(piece, finish_recorded));
}

static void attempt(struct piece *piece)
{
	struct volume_store *store = piece->volume->store;

	if (!store_is_healthy(store)) {
		recovery_await(store, then(piece, attempt_after_recovery));
		return;
	}
	piece->failure_count = store->failure_count;
	switch (piece->kind) {
	case PIECE_WRITE:
	case PIECE_COPY:
		start_write(piece);
		break;
	case PIECE_CLEAR:
		start_clear(piece);
		break;
	case PIECE_SETTLE:
		if (entry_unsettled(map_get(&piece->volume->map, piece->index)) & touched_by(piece))
			journal_await_settling(store, then(piece, attempt_again));
		else
			finish(piece, NVME_SC_SUCCESS);
		break;
	case PIECE_FLUSH:
		journal_await_flush(store, then(piece, finish_flushed));
	}
}

/* The gate closes before the change is durable, and with it the volume's last writes. */
static bool has_nothing_to_flush(const struct volume *volume)
{
	return volume->gate == GATE_CLOSED && !volume->store->has_change_in_doubt;
}

void piece_start(struct piece *piece)
{
	list_init(&piece->blocked);
	piece->locked = 0;
	piece->holds_new_cluster = piece->has_restarted = false;
	if (piece->kind == PIECE_FLUSH && has_nothing_to_flush(piece->volume))
		finish(piece, NVME_SC_SUCCESS);
	else
		attempt(piece);
}
