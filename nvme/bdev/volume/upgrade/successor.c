/* SPDX-License-Identifier: BSD-3-Clause */
/* The successor's steps of an upgrade, and a volume's own in both daemons. */
#include "nvme/bdev/volume/replay.h"
#include "nvme/bdev/volume/upgrade/handover.h"
#include "nvme/bdev/volume/upgrade/upgrade.h"
#include "nvme/support/clock.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define CHUNK_SIZE (256 * KIB)
#define FOLLOWING_INTERVAL (2 * MILLISECOND)

struct file_source {
	struct checkpoint_source source;
	int fd;
	off_t offset;
	uint8_t *buffer;
};

static int refuse_parcel(struct error *error)
{
	return error_set(error, -EPROTO, "the old daemon described it only in part");
}

static ssize_t fetch_chunk(struct checkpoint_source *source, uint64_t left, const uint8_t **chunk,
			   struct error *error)
{
	struct file_source *file = container_of(source, struct file_source, source);
	ssize_t size = pread(file->fd, file->buffer, MIN(left, CHUNK_SIZE), file->offset);

	if (size <= 0)
		return refuse_parcel(error);
	file->offset += size;
	*chunk = file->buffer;
	return size;
}

static int load_checkpoint(struct volume_store *store, struct parcel_node *described,
			   struct error *error)
{
	struct file_source file = {.source.fetch = fetch_chunk,
				   .fd = parcel_take_fd(described, "checkpoint"),
				   .buffer = malloc(CHUNK_SIZE)};

	store->super.checkpoint_bytes = parcel_get_number(described, "checkpoint_bytes");
	store->super.checkpoint_checksum = parcel_get_number(described, "checkpoint_checksum");
	store->super.first_sequence = parcel_get_number(described, "first_sequence");
	store->super.first_link = parcel_get_number(described, "first_link");

	int result = file.buffer ? replay_checkpoint(store, &file.source, error)
				 : error_set(error, -ENOMEM, "out of memory");

	free(file.buffer);
	if (file.fd >= 0)
		close(file.fd);
	return result;
}

/* Applies the blocks before `end` that are whole by now. */
static int follow(struct store_handover *handover, uint64_t end, struct error *error)
{
	struct volume_store *store = handover->store;
	_Alignas(uint64_t) uint8_t buffer[8 * METADATA_BLOCK_SIZE];

	for (size_t at = 1; at; handover->offset += at) {
		ssize_t size = pread(handover->journal_fd, buffer, sizeof(buffer),
				     (off_t)handover->offset);

		for (at = 0; size > 0 && store->journal.sealed < end;) {
			struct disk_journal_header *header = (void *)(buffer + at);

			if (!replay_is_block(store, header, size - at, store->journal.sealed))
				break;
			if (replay_block(store, header, error) < 0)
				return error->code;
			at += sizeof(*header) + header->record_bytes;
		}
	}
	return 0;
}

static int follow_to(struct store_handover *handover, uint64_t end, struct error *error)
{
	if (follow(handover, end, error) < 0)
		return error->code;
	return handover->store->journal.sealed == end ? 0 : refuse_parcel(error);
}

static void *run_follower(void *argument)
{
	struct store_handover *handover = argument;

	while (follow(handover, UINT64_MAX, &handover->failure) == 0) {
		uint64_t until = clock_now() + FOLLOWING_INTERVAL;
		struct timespec time = {(time_t)(until / SECOND), (long)(until % SECOND)};

		if (sem_clockwait(&handover->must_stop, CLOCK_MONOTONIC, &time) == 0 ||
		    sem_trywait(&handover->must_stop) == 0)
			break;
	}
	return NULL;
}

/* Without the thread, the pause is only longer. */
static void start_following(struct store_handover *handover)
{
	sem_init(&handover->must_stop, 0, 0);
	handover->has_follower =
		pthread_create(&handover->follower, NULL, run_follower, handover) == 0;
}

void handover_stop_following(struct store_handover *handover)
{
	if (!handover->has_follower)
		return;
	sem_post(&handover->must_stop);
	pthread_join(handover->follower, NULL);
	sem_destroy(&handover->must_stop);
	handover->has_follower = false;
}

static int get_superblock(struct parcel_node *node, struct disk_superblock *super,
			  struct error *error)
{
	_Alignas(uint64_t) uint8_t blocks[SUPERBLOCK_COPIES * METADATA_BLOCK_SIZE];
	struct superblock_choice choice;

	parcel_copy(node, "superblock", blocks, sizeof(blocks));
	if (superblock_choose(blocks, &choice, error) < 0)
		return error->code;
	*super = choice.super;
	return 0;
}

static int load_maps(struct volume_store *store, struct parcel_node *described, struct error *error)
{
	int journal_fd = parcel_take_fd(described, "journal");

	if (journal_fd < 0)
		return refuse_parcel(error);
	if (handover_create(store, journal_fd, error) < 0 ||
	    load_checkpoint(store, described, error) < 0 ||
	    follow_to(store->handover, parcel_get_number(described, "checkpoint_end"), error) < 0 ||
	    replay_finish(store, error) < 0)
		return error->code;
	return follow(store->handover, UINT64_MAX, error);
}

static struct bdev *find_base(struct bdev_set *set, struct parcel_node *node)
{
	return bdev_set_find(set, parcel_get_text(node, "base") ?: "");
}

static struct volume_store *find_store(struct bdev_set *set, struct parcel_node *node)
{
	const struct bdev *base = find_base(set, node);

	return base ? volume_store_of(bdev_stack_above(base)) : NULL;
}

static int adopt_store(struct bdev_set *set, struct parcel_node *described, struct error *error)
{
	struct bdev *base = find_base(set, described);
	struct disk_superblock super = {0};

	if (!base)
		return refuse_parcel(error);
	if (get_superblock(described, &super, error) < 0)
		return error->code;

	struct volume_store *store = store_alloc(set, base, &super, error);

	if (!store || load_maps(store, described, error) < 0 ||
	    bdev_stack_claim(&store->stack, error) < 0) {
		store_free(store);
		return error->code;
	}
	start_following(store->handover);
	return 0;
}

static int blame(struct parcel_node *node, struct error *error)
{
	return error_prefix(error, "the volume store on bdev %.300s",
			    parcel_get_text(node, "base") ?: "");
}

int volume_stores_adopt(struct bdev_set *set, struct parcel_node *described, unsigned level,
			struct error *error)
{
	parcel_for_each(each, described, "volume_store") {
		if (parcel_get_number(&each, "level") == level &&
		    adopt_store(set, &each, error) < 0)
			return blame(&each, error);
	}
	return 0;
}

/* The copied journal does not say which of its writes have settled since. */
static bool unsettle(struct volume_store *store, const struct disk_record *record)
{
	struct volume *volume = catalog_by_id(store, record->volume);
	uintptr_t slot = volume ? map_slot(&volume->map, record->index >> LEAF_SHIFT) : 0;
	uint64_t entry = leaf_get(slot_leaf(slot), record->index);

	if (!record->granules || record->granules & ~entry_readable(entry) || slot & SLOT_SHARED ||
	    !journal_has_unsettled_room(store, record->granules))
		return false;
	leaf_set(slot_leaf(slot), record->index,
		 (entry & ~entry_make(0, record->granules, 0)) |
			 entry_make(0, 0, record->granules));
	journal_note_unsettled(store, &(struct unsettled_write){volume, store->journal.sealed - 1,
								record->checksum, record->index,
								record->granules});
	return true;
}

static int load_unsettled(struct volume_store *store, struct parcel_node *saved,
			  struct error *error)
{
	struct disk_record record;
	size_t size;
	const uint8_t *records = parcel_get_bytes(saved, "unsettled", &size);

	for (size_t at = 0; at + sizeof(record) <= size; at += sizeof(record)) {
		memcpy(&record, records + at, sizeof(record));
		if (!unsettle(store, &record))
			return refuse_parcel(error);
	}
	return 0;
}

static int load_store(struct volume_store *store, struct parcel_node *saved, struct error *error)
{
	struct store_handover *handover = store ? store->handover : NULL;
	struct disk_superblock super = {0};

	if (!handover)
		return error_set(error, -ESTALE, "it was opened meanwhile; try again");
	handover_stop_following(handover);
	if (handover->failure.code) {
		*error = handover->failure;
		return error->code;
	}
	if (follow_to(handover, parcel_get_number(saved, "end"), error) < 0 ||
	    get_superblock(saved, &super, error) < 0)
		return error->code;
	if (super.salt != store->salt || super.device_size != store->super.device_size ||
	    strcmp(super.name, store->label) != 0)
		return error_set(error, -ESTALE, "it was changed meanwhile; try again");
	store->super = super;
	store->last_generation = super.generation;
	/* The old daemon has watched a drive until now. A remote association is our own. */
	if (!store->base->is_remote)
		store->base_resets = bdev_count_resets(store->base);
	if (parcel_get_number(saved, "has_missed_reset"))
		store->base_resets--;
	store->space.next_allocation = parcel_get_at_most(saved, "next_allocation", MAX_CLUSTERS);
	counter_add(&store->space.refused_writes, parcel_get_number(saved, "refused_writes"));
	journal_assume_durable(store, parcel_get_at_most(saved, "settled", store->journal.sealed));
	return load_unsettled(store, saved, error);
}

int volume_stores_load(struct bdev_set *set, struct parcel_node *saved, struct error *error)
{
	parcel_for_each(each, saved, "volume_store") {
		if (load_store(find_store(set, &each), &each, error) < 0)
			return blame(&each, error);
	}
	for_each_store(store, set)
	{
		if (store->handover->has_follower)
			return error_set(error, -ESTALE,
					 "volume store %s was closed meanwhile; try again",
					 store->label);
	}
	return 0;
}

static int describe_volume(struct bdev *bdev, struct parcel *parcel, struct error *error)
{
	(void)error;
	parcel_put_text(parcel, "base", volume_of(bdev)->store->base->name);
	parcel_put_number(parcel, "id", volume_of(bdev)->disk.id);
	return 0;
}

static struct bdev *adopt_volume(struct bdev_set *set, const struct bdev *original,
				 struct parcel_node *described, struct error *error)
{
	const struct volume_store *store = find_store(set, described);
	uint32_t id = parcel_get_at_most(described, "id", MAX_VOLUMES);
	struct volume *volume = store ? catalog_by_id(store, id) : NULL;

	if (!volume || volume->bdev.set || volume->bdev.block_size != original->block_size) {
		refuse_parcel(error);
		return NULL;
	}
	bdev_init_like(&volume->bdev, original);
	return &volume->bdev;
}

static void save_volume(struct bdev *bdev, struct parcel *parcel)
{
	parcel_put_number(parcel, "has_lost_writes", volume_of(bdev)->has_lost_writes);
}

static int load_volume(struct bdev *bdev, struct parcel_node *saved, struct error *error)
{
	(void)error;
	volume_of(bdev)->has_lost_writes = parcel_get_number(saved, "has_lost_writes");
	return 0;
}

const struct bdev_upgrade_ops volume_upgrade_ops = {
	.name = "lvol",
	.describe = describe_volume,
	.save = save_volume,
	.adopt = adopt_volume,
	.load = load_volume,
};
