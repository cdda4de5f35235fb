/* SPDX-License-Identifier: BSD-3-Clause */
/* Builds a store in memory from its metadata, none of which is trusted. One thread does it all. */
#pragma once

#include "nvme/bdev/volume/store.h"

#define RECORD_LOST 0xffff /* in memory only: its data did not reach the device */

/* Bytes that come in chunks. */
struct checkpoint_source {
	/* Gives the next chunk of at most `left` bytes. Returns its size, or a negative errno. */
	ssize_t (*fetch)(struct checkpoint_source *source, uint64_t left, const uint8_t **chunk,
			 struct error *error);
};

/* Of the size and checksum that the store's superblock gives. */
int replay_checkpoint(struct volume_store *store, struct checkpoint_source *source,
		      struct error *error);

/* Whether the header and the records after it, within `size`, are that block of this store. */
bool replay_is_block(const struct volume_store *store, const struct disk_journal_header *header,
		     size_t size, uint64_t sequence);

/* The next of a block's records, or NULL at the end, or at one that is cut short. */
struct disk_record *replay_next_record(struct disk_journal_header *header,
				       struct disk_record *previous);

/* Whether a record of either type that adds granules names some, in a cluster that exists. */
bool replay_is_add_sound(const struct volume_store *store, const struct disk_record *record);

/* Applies the block, and has the store's journal go on after it. */
int replay_block(struct volume_store *store, struct disk_journal_header *header,
		 struct error *error);

/*
 * Finds what each volume owns and what is free, and publishes the volumes. Blocks that follow may
 * only add and clear granules.
 */
int replay_finish(struct volume_store *store, struct error *error);
