/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * After a metadata write or a flush has failed, or the base may have lost its cache, nobody knows
 * what the journal holds. Memory is still right, but for unsettled data. Workers go on with the I/O
 * that they can translate. Anything else sets off an attempt to recover, and waits for it:
 *
 *	mend the superblocks -> verify the unsettled data -> write a checkpoint, with a new journal
 */
#include "nvme/bdev/volume/piece.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <stdlib.h>

void store_fail(struct volume_store *store, nvme_status_t status, const char *action)
{
	struct journal *journal = &store->journal;
	struct list *const lists[] = {&journal->awaiting_room,	   &journal->awaiting_write,
				      &journal->awaiting_flush,	   &journal->in_flush,
				      &journal->awaiting_settling, &store->space.awaiting_clusters};

	if (store->health == STORE_FAILED)
		return;
	if (store->health == STORE_HEALTHY)
		log_error(
			"volume store %s: %s (%s, on bdev %s); what needs its metadata fails until "
			"that can be written again",
			store->label, action, base_status_text(status), store->base->name);
	else
		home_wake_all(store, &store->recovery.awaiting_end, status);
	store->failure = status;
	store->health = STORE_FAILED;
	store->failure_count++;
	store->has_unflushed_changes = true;
	store->recovery.is_verifying = false;
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		home_wake_all(store, lists[i], status);
	home_kick(store);
}

void store_fail_flush(struct volume_store *store, nvme_status_t status)
{
	list_for_each(struct volume, volume, &store->volumes, in_store)
		volume->has_lost_writes = true;
	store_fail(store, status, "cannot flush");
}

bool store_is_healthy(struct volume_store *store)
{
	if (store->base->has_write_cache && store->base_resets != bdev_count_resets(store->base))
		store_fail(store, NVME_SC_INTERNAL,
			   "its device may have lost its cache in a reset");
	return store->health == STORE_HEALTHY;
}

void recovery_await(struct volume_store *store, struct store_waiter *waiter)
{
	list_append(&store->recovery.awaiting_end, &waiter->in_list);
	home_kick(store);
}

static void end_read(struct bdev_io *io)
{
	struct volume_store *store = container_of(io, struct volume_store, recovery.io);
	struct unsettled_write *write =
		journal_unsettled(&store->journal, store->recovery.next_write - 1);

	store->recovery.is_reading = false;
	home_kick(store);
	if (io->status) {
		store_fail(store, io->status, "cannot read");
	} else if (granules_checksum(store->granules_key, write->granules, io->buffer,
				     granules_start(write->granules)) != write->checksum) {
		log_error("volume store %s: bdev %s has lost writes to volume %s that were not "
			  "flushed; those blocks read as zeros again",
			  store->label, store->base->name, write->volume->disk.name);
		space_clear_granules(store, &write->volume->map, write->index, write->granules,
				     piece_is_at(write->volume, write->index));
		write->volume->has_lost_writes = true;
	}
}

static void verify_next(struct volume_store *store)
{
	struct recovery *recovery = &store->recovery;
	const struct unsettled_write *write =
		journal_unsettled(&store->journal, recovery->next_write++);
	uint64_t entry = map_get(&write->volume->map, write->index);
	uint32_t start = granules_start(write->granules);

	if (!(entry_unsettled(entry) & write->granules)) /* an earlier attempt found it lost */
		return;
	recovery->is_reading = true;
	home_submit(store, &recovery->io, BDEV_READ, cluster_offset(entry_cluster(entry)) + start,
		    granules_end(write->granules) - start, store->checkpoint.buffer, end_read);
}

static void finish(struct store_waiter *waiter)
{
	struct volume_store *store = container_of(waiter, struct volume_store, recovery.waiter);

	if (waiter->status || store->health != STORE_RECOVERING)
		return;
	store->health = STORE_HEALTHY;
	log_info("volume store %s: its metadata is written again", store->label);
	home_wake_all(store, &store->recovery.awaiting_end, NVME_SC_SUCCESS);
}

static void write_checkpoint(struct volume_store *store)
{
	uint64_t link;

	/* One number is skipped, since the block that was being filled has it. */
	arc4random_buf(&link, sizeof(link));
	journal_restart(store, store->journal.sealed + 1, link);
	store->journal.copy_errno = store->journal.copy_fd >= 0 ? EIO : 0;
	store->recovery.is_verifying = false;
	store->recovery.waiter.resume = finish;
	checkpoint_start(store, JOB_FROZEN_CHECKPOINT, &store->super, &store->recovery.waiter);
}

static void begin_verifying(struct store_waiter *waiter)
{
	struct volume_store *store = container_of(waiter, struct volume_store, recovery.waiter);

	store->recovery.next_write = 0;
	store->recovery.is_verifying = !waiter->status && store->health == STORE_RECOVERING;
}

void recovery_init(struct recovery *recovery)
{
	list_init(&recovery->awaiting_end);
}

static bool may_start(const struct volume_store *store)
{
	return store->health == STORE_FAILED && !list_is_empty(&store->recovery.awaiting_end) &&
	       !store->has_change_in_doubt && list_is_empty(&store->ready) &&
	       !store->journal.writes_in_flight && !store->journal.is_flushing &&
	       store->checkpoint.step == CHECKPOINT_IDLE;
}

unsigned recovery_advance(struct volume_store *store)
{
	struct recovery *recovery = &store->recovery;

	if (recovery->is_reading)
		return 0;
	if (may_start(store)) {
		store->health = STORE_RECOVERING;
		store->base_resets = bdev_count_resets(store->base);
		recovery->waiter.resume = begin_verifying;
		checkpoint_start(store, JOB_SAME_SUPERBLOCK, &store->super, &recovery->waiter);
	} else if (!recovery->is_verifying) {
		return 0;
	} else if (recovery->next_write < store->journal.unsettled_count) {
		verify_next(store);
	} else {
		write_checkpoint(store);
	}
	return 1;
}
