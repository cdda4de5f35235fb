/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The journal, and what is known to be durable. All of it runs at the store's home.
 *
 * Records are gathered into blocks, each with the next sequence number. A change is in memory from
 * when its record is appended, and is acknowledged once that block and all before it are *written*.
 *
 * A power cut must not leave a record without its data, or a volume would show what the cluster
 * held before. So either the data is flushed before the record is appended, or the record has the
 * data's checksum, which the next opening verifies. Such data is *unsettled* until a durable block
 * says that it was flushed. Until then nothing may change it, since the checksum must still hold,
 * nor read it, since a device that has lost its cache would return the old bytes.
 */
#pragma once

#include "nvme/bdev/volume/format.h"
#include "nvme/bdev/volume/home.h"

#define JOURNAL_SLOTS 16
/* These bound what opening reads to verify. */
#define MAX_UNSETTLED_WRITES 8192
#define MAX_UNSETTLED_GRANULES 32768

struct journal_slot {
	struct bdev_io io;
	struct volume_store *store;
	bool is_written;
};

struct unsettled_write {
	struct volume *volume;
	uint64_t sequence, checksum;
	uint32_t index;
	uint16_t granules;
};

/* Each sequence number is that of the first block of which its statement is not true. */
struct journal {
	uint8_t *blocks; /* one for each slot */
	struct journal_slot slots[JOURNAL_SLOTS];
	unsigned writes_in_flight;
	uint32_t open_bytes; /* of records in block `sealed` */
	uint64_t session, link;
	bool is_frozen; /* nothing may be appended */
	int copy_fd;	/* gets each block too, for a successor; or -1 */
	int copy_errno;

	uint64_t obsolete; /* both superblocks name a later checkpoint */
	uint64_t sealed, written, flushed;
	uint64_t vouched_sealed, vouched_written; /* such a block says that it is flushed */
	uint64_t settled;			  /* and that block is durable */
	uint64_t wanted_flushed, wanted_vouched, wanted_settled;
	uint64_t last_change; /* of the first block after the last that has records */

	struct bdev_io flush;
	bool is_flushing;
	uint64_t flush_written, flush_vouched; /* when it began */

	struct unsettled_write *unsettled; /* a ring, in the journal's order */
	unsigned unsettled_first, unsettled_count, unsettled_granules;

	struct list awaiting_room, awaiting_write, awaiting_flush, in_flush, awaiting_settling;
};

void journal_init(struct volume_store *store);

/* Goes on from block `sequence`, with none under way. */
void journal_restart(struct volume_store *store, uint64_t sequence, uint64_t link);

/* For a store that is not served yet: the blocks before `sequence` are settled. */
void journal_assume_durable(struct volume_store *store, uint64_t sequence);

/* Starts what is due. Returns how much that was. */
unsigned journal_advance(struct volume_store *store);

/* Without room, wait in `awaiting_room` and ask again. */
bool journal_make_room(struct volume_store *store, size_t size);
void journal_append(struct volume_store *store, const void *record, size_t size);

/* Starts writing the records so far, if there are any. */
void journal_seal(struct volume_store *store);

/* Until all that has been appended is written. */
void journal_await_write(struct volume_store *store, struct store_waiter *waiter);

/* Until all I/O that has completed is durable. The second works during a recovery too. */
void journal_await_flush(struct volume_store *store, struct store_waiter *waiter);
void journal_await_own_flush(struct volume_store *store, struct store_waiter *waiter);

/* Has a block say what is flushed, so that damage to that is not taken for a torn end. */
void journal_vouch_soon(struct volume_store *store);

bool journal_has_unsettled_room(const struct volume_store *store, unsigned granules);
void journal_note_unsettled(struct volume_store *store, const struct unsettled_write *write);

static inline struct unsettled_write *journal_unsettled(const struct journal *journal,
							unsigned index)
{
	return &journal->unsettled[(journal->unsettled_first + index) % MAX_UNSETTLED_WRITES];
}

/* What `settled` must reach for all that is unsettled now. */
uint64_t journal_settling_goal(const struct volume_store *store);

/* Works towards that goal, and wakes the waiter at the next progress. It must then look again. */
void journal_await_settling(struct volume_store *store, struct store_waiter *waiter);

/* Durable metadata says that the blocks before `sequence` are flushed. */
void journal_settle(struct volume_store *store, uint64_t sequence);
