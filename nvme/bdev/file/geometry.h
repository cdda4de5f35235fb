/* SPDX-License-Identifier: BSD-3-Clause */
/* What the kernel says of the sizes and alignments of a file or block device. */
#pragma once

#include "nvme/bdev/core/bdev.h"

#include <sys/stat.h>

/* All in bytes. */
struct geometry {
	uint64_t size;
	uint32_t block_size, physical_block_size;
	uint32_t direct_alignment; /* 0: no direct I/O */
	uint32_t buffer_alignment; /* for direct I/O; 0 if Linux does not say */

	/* A block device's, and 0 where it has none. */
	uint32_t minimum_io, optimal_io;
	uint64_t chunk_size, discard_granularity, max_discard, max_write_zeroes;
	uint64_t max_unmapping_zeroes; /* of a Write Zeroes that frees its blocks; Linux 6.17 */
	bool has_poll_queues;
};

/* Refuses a zoned device. */
int geometry_read(struct geometry *geometry, int fd, const struct stat *status, const char *path,
		  struct error *error);

/* Sets the device's hints and limits. */
void geometry_describe(const struct geometry *geometry, struct bdev *bdev);
