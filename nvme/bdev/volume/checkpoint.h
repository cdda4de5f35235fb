/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Writing checkpoints and superblocks, at the store's home.
 *
 * Maps go on changing while they are encoded. The journal from the checkpoint's start on brings
 * each entry to its last value, whichever of its values the checkpoint caught. A change to the tree
 * of volumes cannot be applied twice, so it makes the encoding start again.
 */
#pragma once

#include "nvme/bdev/volume/home.h"
#include "nvme/bdev/volume/map.h"

#define CHECKPOINT_WRITE_SIZE (176 * KIB)
#define CHECKPOINT_BUFFER_SIZE (CHECKPOINT_WRITE_SIZE + 8 * KIB)

static_assert(CHECKPOINT_BUFFER_SIZE - CHECKPOINT_WRITE_SIZE >= MAP_MAX_ENCODED_STEP,
	      "a step may begin at the last byte of a write");

/* Starts zeroed, but for `position`, which is the first in the store's list of volumes. */
struct checkpoint_encoder {
	const struct list *position;
	bool has_begun_volume;
	uint32_t next_leaf;
};

/*
 * Adds to `*filled` for a short time, and stops once that has reached `limit`, which it may pass by
 * MAP_MAX_ENCODED_STEP. Returns whether all is encoded.
 */
bool checkpoint_encode(const struct volume_store *store, struct checkpoint_encoder *encoder,
		       uint8_t *buffer, size_t *filled, size_t limit);

enum checkpoint_job {
	JOB_SAME_SUPERBLOCK, /* mends the copies, and vouches for nothing more */
	JOB_SUPERBLOCK,	     /* vouches for the journal so far */
	JOB_CHECKPOINT,
	JOB_FROZEN_CHECKPOINT, /* the journal stands still, so the new superblock may move it */
};

enum checkpoint_step {
	CHECKPOINT_IDLE,
	CHECKPOINT_ENCODING,
	CHECKPOINT_AWAITING_JOURNAL,
	CHECKPOINT_AWAITING_FLUSH,
	CHECKPOINT_FIRST_COPY, /* written, and then flushed */
	CHECKPOINT_SECOND_COPY,
};

struct checkpoint {
	uint8_t *buffer;
	enum checkpoint_job job;
	enum checkpoint_step step;
	struct disk_superblock next;
	unsigned doubtful_copy; /* written first, so that a good one is always there */

	struct checkpoint_encoder encoder;
	size_t filled;
	bool is_encoded, is_writing, must_restart;

	struct bdev_io io;
	struct store_waiter waiter;
	struct list awaiting_end;
};

void checkpoint_init(struct checkpoint *checkpoint);

/* None may be under way. The store has the new superblock as soon as one copy is durable. */
void checkpoint_start(struct volume_store *store, enum checkpoint_job job,
		      const struct disk_superblock *next, struct store_waiter *waiter);

/* Goes on, or starts one when the journal has grown long. */
unsigned checkpoint_advance(struct volume_store *store);
