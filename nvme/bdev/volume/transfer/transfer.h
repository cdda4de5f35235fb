/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Takes what differs between two snapshots out of a store, or puts it in, a batch at a time. The
 * data of a batch lies in a file, range after range from its first byte. All of these block.
 */
#pragma once

#include "nvme/bdev/volume/volume.h"

#define BATCH_MAX_RANGES 1024
#define BATCH_MAX_DATA (8 * MIB)

/* In bytes, and multiples of VOLUME_GRANULE_SIZE. */
struct volume_range {
	uint64_t offset, size;
	bool is_zeros;
};

/* All that differs from `start` up to `end`, in ascending order. */
struct volume_batch {
	uint64_t start, end;
	uint64_t data_size;
	unsigned count;
	struct volume_range ranges[BATCH_MAX_RANGES];
};

json_object *volume_batch_describe(const struct volume_batch *batch);

/* For a batch that has its `start` and `end`. It checks all that is promised above. */
int volume_batch_parse(struct volume_batch *batch, const json_object *ranges, struct error *error);

/*
 * In these two, `snapshot` and `base` are read-only volumes of one store, and need not be related.
 * Without a `base`, and beyond its size, the snapshot is compared with zeros.
 */

/* The bytes of data in all batches together. */
uint64_t volume_count_difference(struct volume *snapshot, struct volume *base);

/* Fills the batch from its `start` on, with at most `max_data` bytes, or else one cluster. */
int volume_read_difference(struct volume *snapshot, struct volume *base, struct volume_batch *batch,
			   uint64_t max_data, int fd, struct error *error);

/*
 * For a volume from volume_begin_import(). Writes the batch, and stores that the import
 * has reached its `end`. A batch may be repeated, but none left out.
 */
int volume_write_difference(struct volume *volume, const struct volume_batch *batch, int fd,
			    struct error *error);
