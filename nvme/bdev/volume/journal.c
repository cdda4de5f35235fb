/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/volume/store.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* Beyond this many writes in flight, records gather in one block until it is full. */
#define EAGER_WRITES 2

static struct disk_journal_header *block_of(const struct journal *journal, uint64_t sequence)
{
	return (void *)(journal->blocks + sequence % JOURNAL_SLOTS * METADATA_BLOCK_SIZE);
}

void journal_init(struct volume_store *store)
{
	struct journal *journal = &store->journal;

	arc4random_buf(&journal->session, sizeof(journal->session));
	journal->copy_fd = -1;
	for (unsigned i = 0; i < JOURNAL_SLOTS; i++)
		journal->slots[i].store = store;
	list_init(&journal->awaiting_room);
	list_init(&journal->awaiting_write);
	list_init(&journal->awaiting_flush);
	list_init(&journal->in_flush);
	list_init(&journal->awaiting_settling);
}

void journal_restart(struct volume_store *store, uint64_t sequence, uint64_t link)
{
	struct journal *journal = &store->journal;

	journal->open_bytes = 0;
	journal->link = link;
	journal->sealed = journal->written = journal->last_change = sequence;
}

void journal_assume_durable(struct volume_store *store, uint64_t sequence)
{
	struct journal *journal = &store->journal;

	journal->obsolete = store->super.first_sequence;
	journal->flushed = journal->vouched_sealed = journal->vouched_written = sequence;
	journal->settled = sequence;
	store->has_unflushed_changes = store->base->has_write_cache && sequence < journal->sealed;
}

static void note_flushed(struct volume_store *store, uint64_t sequence)
{
	struct journal *journal = &store->journal;

	journal->flushed = MAX(journal->flushed, sequence);
	if (store->has_unflushed_changes && journal->flushed >= journal->last_change)
		store->has_unflushed_changes = false;
}

static void advance_written(struct volume_store *store)
{
	struct journal *journal = &store->journal;

	for (; journal->written < journal->sealed &&
	       journal->slots[journal->written % JOURNAL_SLOTS].is_written;
	     journal->written++)
		journal->vouched_written = block_of(journal, journal->written)->durable_sequence;
	if (!store->base->has_write_cache)
		note_flushed(store, journal->written);
	list_for_each_safe(struct store_waiter, waiter, &journal->awaiting_write, in_list) {
		if (waiter->sequence > journal->written)
			break;
		list_remove(&waiter->in_list);
		home_wake(store, waiter, NVME_SC_SUCCESS);
	}
	home_wake_all(store, &journal->awaiting_room, NVME_SC_SUCCESS);
}

static void end_write(struct bdev_io *io)
{
	struct journal_slot *slot = container_of(io, struct journal_slot, io);
	struct volume_store *store = slot->store;

	store->journal.writes_in_flight--;
	slot->is_written = true;
	if (io->status)
		store_fail(store, io->status, "cannot write its journal");
	if (store_is_healthy(store))
		advance_written(store);
	home_kick(store);
}

static void copy_for_successor(struct journal *journal, const struct disk_journal_header *header)
{
	size_t size = sizeof(*header) + header->record_bytes;

	if (write(journal->copy_fd, header, size) != (ssize_t)size)
		journal->copy_errno = ENOMEM;
}

static void write_block(struct volume_store *store)
{
	struct journal *journal = &store->journal;
	uint64_t sequence = journal->sealed++;
	struct disk_journal_header *header = block_of(journal, sequence);
	struct journal_slot *slot = &journal->slots[sequence % JOURNAL_SLOTS];

	*header = (struct disk_journal_header){.sequence = sequence,
					       .link = journal->link,
					       .durable_sequence = journal->flushed,
					       .session = journal->session,
					       .record_bytes = journal->open_bytes};
	memset((uint8_t *)(header + 1) + journal->open_bytes, 0,
	       JOURNAL_RECORD_BYTES - journal->open_bytes);
	journal->link = header->checksum = journal_block_checksum(header, store->salt);
	journal->vouched_sealed = journal->flushed;
	journal->open_bytes = 0;
	journal->writes_in_flight++;
	slot->is_written = false;
	if (journal->copy_fd >= 0)
		copy_for_successor(journal, header);
	home_submit(store, &slot->io, BDEV_WRITE, area_journal_offset(&store->super.area, sequence),
		    METADATA_BLOCK_SIZE, header, end_write);
}

void journal_seal(struct volume_store *store)
{
	if (store->journal.open_bytes && store->health == STORE_HEALTHY)
		write_block(store);
}

bool journal_make_room(struct volume_store *store, size_t size)
{
	struct journal *journal = &store->journal;

	if (journal->open_bytes + size > JOURNAL_RECORD_BYTES)
		journal_seal(store);
	return store->health == STORE_HEALTHY && !journal->is_frozen &&
	       journal->sealed - journal->written < JOURNAL_SLOTS &&
	       journal->sealed - journal->obsolete < area_journal_blocks(&store->super.area);
}

void journal_append(struct volume_store *store, const void *record, size_t size)
{
	struct journal *journal = &store->journal;

	memcpy((uint8_t *)(block_of(journal, journal->sealed) + 1) + journal->open_bytes, record,
	       size);
	journal->open_bytes += size;
	journal->last_change = journal->sealed + 1;
	if (store->base->has_write_cache && !store->has_unflushed_changes)
		store->has_unflushed_changes = true;
	home_kick(store);
}

void journal_await_write(struct volume_store *store, struct store_waiter *waiter)
{
	struct journal *journal = &store->journal;

	waiter->sequence = journal->sealed + (journal->open_bytes > 0);
	if (store->health == STORE_HEALTHY && waiter->sequence <= journal->written)
		home_wake(store, waiter, NVME_SC_SUCCESS);
	else
		home_wait(store, &journal->awaiting_write, waiter);
}

static void end_flush(struct bdev_io *io)
{
	struct volume_store *store = container_of(io, struct volume_store, journal.flush);
	struct journal *journal = &store->journal;

	journal->is_flushing = false;
	if (io->status)
		store_fail_flush(store, io->status);
	if (store_is_healthy(store)) {
		note_flushed(store, journal->flush_written);
		journal_settle(store, journal->flush_vouched);
	}
	home_wake_all(store, &journal->in_flush, NVME_SC_SUCCESS); /* a failure has emptied it */
	home_kick(store);
}

/* Only one runs at a time, so none succeeds because another has taken the report of a loss. */
static void start_flush(struct volume_store *store)
{
	struct journal *journal = &store->journal;

	journal->is_flushing = true;
	journal->flush_written = journal->written;
	journal->flush_vouched = journal->vouched_written;
	list_move_all(&journal->in_flush, &journal->awaiting_flush);
	home_submit(store, &journal->flush, BDEV_FLUSH, 0, 0, NULL, end_flush);
}

void journal_await_own_flush(struct volume_store *store, struct store_waiter *waiter)
{
	if (store->health == STORE_FAILED) {
		home_wake(store, waiter, store->failure);
	} else if (!store->base->has_write_cache) {
		home_wake(store, waiter, NVME_SC_SUCCESS);
	} else {
		list_append(&store->journal.awaiting_flush, &waiter->in_list);
		home_kick(store);
	}
}

void journal_await_flush(struct volume_store *store, struct store_waiter *waiter)
{
	if (store->health == STORE_HEALTHY)
		journal_await_own_flush(store, waiter);
	else
		home_wake(store, waiter, store->failure);
}

void journal_vouch_soon(struct volume_store *store)
{
	store->journal.wanted_vouched = MIN(store->journal.flushed, store->journal.last_change);
	home_kick(store);
}

/* Settling takes a flush, a block that vouches for it, and another flush. */
static bool must_vouch(const struct volume_store *store)
{
	const struct journal *journal = &store->journal;
	uint64_t goal =
		MAX(journal->wanted_vouched, MIN(journal->wanted_settled, journal->flushed));

	return !store->is_quiescing && MAX(journal->vouched_sealed, journal->settled) < goal;
}

static bool must_flush(const struct volume_store *store)
{
	const struct journal *journal = &store->journal;

	if (!list_is_empty(&journal->awaiting_flush))
		return true;
	if (store->health != STORE_HEALTHY || !store->base->has_write_cache)
		return false;
	if (journal->flushed < journal->wanted_flushed &&
	    journal->written >= journal->wanted_flushed)
		return true;
	return !store->is_quiescing && journal->settled < journal->wanted_settled &&
	       (journal->flushed < MIN(journal->wanted_settled, journal->written) ||
		journal->settled < journal->vouched_written);
}

unsigned journal_advance(struct volume_store *store)
{
	struct journal *journal = &store->journal;
	unsigned work = 0;

	if (store->health == STORE_HEALTHY && journal->writes_in_flight < EAGER_WRITES &&
	    (journal->open_bytes || (must_vouch(store) && journal_make_room(store, 0)))) {
		write_block(store);
		work++;
	}
	if (!journal->is_flushing && must_flush(store)) {
		start_flush(store);
		work++;
	}
	return work;
}

bool journal_has_unsettled_room(const struct volume_store *store, unsigned granules)
{
	return store->journal.unsettled_count < MAX_UNSETTLED_WRITES &&
	       store->journal.unsettled_granules + __builtin_popcount(granules) <=
		       MAX_UNSETTLED_GRANULES;
}

void journal_note_unsettled(struct volume_store *store, const struct unsettled_write *write)
{
	struct journal *journal = &store->journal;

	*journal_unsettled(journal, journal->unsettled_count++) = *write;
	journal->unsettled_granules += __builtin_popcount(write->granules);
	if (journal->settled >= journal->wanted_settled &&
	    (journal->unsettled_count > MAX_UNSETTLED_WRITES / 2 ||
	     journal->unsettled_granules > MAX_UNSETTLED_GRANULES / 2))
		journal->wanted_settled = write->sequence + 1;
}

uint64_t journal_settling_goal(const struct volume_store *store)
{
	const struct journal *journal = &store->journal;

	if (!journal->unsettled_count)
		return 0;
	return journal_unsettled(journal, journal->unsettled_count - 1)->sequence + 1;
}

void journal_await_settling(struct volume_store *store, struct store_waiter *waiter)
{
	store->journal.wanted_settled = journal_settling_goal(store);
	home_wait(store, &store->journal.awaiting_settling, waiter);
	home_kick(store);
}

void journal_settle(struct volume_store *store, uint64_t sequence)
{
	struct journal *journal = &store->journal;

	note_flushed(store, sequence);
	if (sequence <= journal->settled)
		return;
	journal->settled = sequence;
	while (journal->unsettled_count && journal_unsettled(journal, 0)->sequence < sequence) {
		const struct unsettled_write *write = journal_unsettled(journal, 0);
		struct map_leaf *leaf =
			map_leaf_at(&write->volume->map, write->index >> LEAF_SHIFT);
		uint64_t entry = leaf_get(leaf, write->index);

		leaf_set(leaf, write->index, entry | (entry_unsettled(entry) & write->granules));
		journal->unsettled_granules -= __builtin_popcount(write->granules);
		journal->unsettled_first = (journal->unsettled_first + 1) % MAX_UNSETTLED_WRITES;
		journal->unsettled_count--;
	}
	home_wake_all(store, &journal->awaiting_settling, NVME_SC_SUCCESS);
}
