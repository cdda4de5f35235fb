/* SPDX-License-Identifier: BSD-3-Clause */
/* The old daemon's steps of an upgrade, and those that both daemons take. */
#include "nvme/bdev/volume/upgrade/handover.h"
#include "nvme/bdev/volume/upgrade/upgrade.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHUNK_SIZE (256 * KIB)

/* The home must have stopped copying. */
static void end_handover(struct volume_store *store)
{
	handover_stop_following(store->handover);
	close(store->handover->journal_fd);
	free(store->handover);
	store->handover = NULL;
}

int handover_create(struct volume_store *store, int journal_fd, struct error *error)
{
	store->handover = calloc(1, sizeof(*store->handover));
	if (!store->handover) {
		close(journal_fd);
		return error_set(error, -ENOMEM, "out of memory");
	}
	store->end_handover = end_handover;
	store->handover->store = store;
	store->handover->journal_fd = journal_fd;
	return 0;
}

static void stop_copying(struct home_call *call)
{
	call->store->journal.copy_fd = -1;
	home_call_end(call, 0);
}

static void clean_up(struct volume_store *store)
{
	if (!store->handover)
		return;
	home_call(store, stop_copying, NULL);
	end_handover(store);
}

void volume_stores_clean_up(struct bdev_set *set)
{
	for_each_store(store, set) clean_up(store);
}

static void start_copying(struct home_call *call)
{
	struct store_handover *handover = call->store->handover;
	struct journal *journal = &call->store->journal;

	journal_seal(call->store);
	journal->copy_fd = handover->journal_fd;
	journal->copy_errno = 0;
	handover->first_sequence = journal->sealed;
	handover->first_link = journal->link;
	home_call_end(call, 0);
}

/* The successor takes all that is free at this point for reusable, so the pause awaits a flush. */
static void end_checkpoint(struct home_call *call)
{
	struct journal *journal = &call->store->journal;

	journal_seal(call->store);
	call->store->handover->checkpoint_end = journal->sealed;
	if (!call->store->is_read_only)
		journal->wanted_flushed = journal->sealed;
	home_kick(call->store);
	home_call_end(call, 0);
}

static int create_file(struct error *error)
{
	int fd = memfd_create("volume-store", MFD_CLOEXEC);

	return fd >= 0 ? fd : error_set(error, -errno, "cannot create a file in memory: %m");
}

/* The tree of volumes stands still, so this thread may read the maps as a worker does. */
static int put_checkpoint(struct volume_store *store, struct parcel *parcel, struct error *error)
{
	struct checkpoint_encoder encoder = {.position = store->volumes.next};
	uint64_t size = 0, checksum = store->salt;
	int fd = create_file(error);

	if (fd < 0)
		return fd;
	parcel_give_fd(parcel, "checkpoint", fd);

	uint8_t *buffer = malloc(CHUNK_SIZE + MAP_MAX_ENCODED_STEP);
	bool is_encoded = false, has_failed = !buffer;

	while (!is_encoded && !has_failed) {
		size_t filled = 0;

		is_encoded = checkpoint_encode(store, &encoder, buffer, &filled, CHUNK_SIZE);
		has_failed = filled && write(fd, buffer, filled) != (ssize_t)filled;
		checksum = format_checksum(checksum, buffer, filled);
		size += filled;
	}
	free(buffer);
	parcel_put_number(parcel, "checkpoint_bytes", size);
	parcel_put_number(parcel, "checkpoint_checksum", checksum);
	return has_failed ? error_set(error, -ENOMEM, "out of memory") : 0;
}

static void put_superblock(struct volume_store *store, struct parcel *parcel)
{
	struct disk_superblock super = store_read_superblock(store);
	_Alignas(uint64_t) uint8_t block[METADATA_BLOCK_SIZE];

	superblock_encode(&super, block);
	parcel_put_text(parcel, "base", store->base->name);
	parcel_put_bytes(parcel, "superblock", block, sizeof(block));
}

static int check_can_go(struct volume_store *store, struct error *error)
{
	if (store_has_calls(store))
		return error_set(error, -EBUSY,
				 "a call is changing it; try again when that is done");
	if (store->health != STORE_HEALTHY)
		return error_set(
			error, -EIO,
			"its metadata cannot be written; mend its device, or restart instead");
	return 0;
}

static int describe(struct volume_store *store, struct parcel *parcel, struct error *error)
{
	clean_up(store);

	int fd = check_can_go(store, error) ?: create_file(error);

	if (fd < 0 || handover_create(store, fd, error) < 0)
		return error->code;
	home_call(store, start_copying, NULL);
	if (put_checkpoint(store, parcel, error) < 0)
		return error->code;
	home_call(store, end_checkpoint, NULL);
	put_superblock(store, parcel);
	parcel_put_number(parcel, "level", store->stack.level);
	parcel_put_fd(parcel, "journal", fd);
	parcel_put_number(parcel, "first_sequence", store->handover->first_sequence);
	parcel_put_number(parcel, "first_link", store->handover->first_link);
	parcel_put_number(parcel, "checkpoint_end", store->handover->checkpoint_end);
	return 0;
}

static int blame(const struct volume_store *store, struct error *error)
{
	return error_prefix(error, "volume store %s", store->label);
}

int volume_stores_describe(struct bdev_set *set, struct parcel *parcel, struct error *error)
{
	for_each_store(store, set)
	{
		parcel_begin(parcel, "volume_store");

		int result = describe(store, parcel, error);

		parcel_end(parcel);
		if (result < 0) {
			volume_stores_clean_up(set);
			return blame(store, error);
		}
	}
	return 0;
}

static void announce_pause(struct message *message)
{
	struct store_handover *handover = container_of(message, struct store_handover, pause);

	store_is_healthy(handover->store);
	handover->is_paused = true;
}

static void start_pause(struct message *message)
{
	home_start_quiescing(container_of(message, struct store_handover, pause)->store, message,
			     announce_pause);
}

static int pause_store(struct volume_store *store, struct error *error)
{
	struct store_handover *handover = store->handover;

	if (!handover)
		return error_set(error, -ESTALE, "it was opened meanwhile; try again");
	if (!handover->is_pausing) {
		handover->is_pausing = true;
		mailbox_post(&store->home->mailbox, &handover->pause, start_pause);
	}
	if (!handover->is_paused)
		return error_set(error, -EAGAIN, "it is writing its metadata");
	if (check_can_go(store, error) < 0)
		return error->code;
	if (store->journal.copy_errno)
		return error_set(error, -store->journal.copy_errno,
				 "its journal could not be copied (%s); try again",
				 strerror(store->journal.copy_errno));
	return 0;
}

int volume_stores_pause(struct bdev_set *set, unsigned level, struct error *error)
{
	int result = 0;

	for_each_store(store, set)
	{
		if (store->stack.level != level || pause_store(store, error) == 0)
			continue;
		result = blame(store, error);
		if (result != -EAGAIN)
			return result;
	}
	return result;
}

/* As the records that added them. */
static void put_unsettled(const struct volume_store *store, struct parcel *parcel)
{
	const struct journal *journal = &store->journal;
	uint8_t *room = parcel_put_room(parcel, "unsettled",
					journal->unsettled_count * sizeof(struct disk_record));

	for (unsigned i = 0; room && i < journal->unsettled_count; i++) {
		const struct unsettled_write *write = journal_unsettled(journal, i);
		const struct disk_record record = {RECORD_ADD_CHECKED, write->granules,
						   write->volume->disk.id, write->index,
						   .checksum = write->checksum};

		memcpy(room + i * sizeof(record), &record, sizeof(record));
	}
}

void volume_stores_save(struct bdev_set *set, struct parcel *parcel)
{
	for_each_store(store, set)
	{
		parcel_begin(parcel, "volume_store");
		put_superblock(store, parcel);
		parcel_put_number(parcel, "end", store->journal.sealed);
		parcel_put_number(parcel, "settled", store->journal.settled);
		/* The devices pause after the stores, and until then may be reset. */
		parcel_put_number(parcel, "has_missed_reset",
				  store->base_resets != bdev_count_resets(store->base));
		parcel_put_number(parcel, "next_allocation", store->space.next_allocation);
		parcel_put_number(parcel, "refused_writes",
				  counter_read(&store->space.refused_writes));
		put_unsettled(store, parcel);
		parcel_end(parcel);
	}
}

void volume_stores_go_on(struct bdev_set *set)
{
	for (unsigned level = 1; level <= BDEV_MAX_LEVEL; level++) {
		for_each_store(store, set)
		{
			if (store->stack.level == level)
				home_call(store, home_unquiesce, NULL);
		}
	}
}
