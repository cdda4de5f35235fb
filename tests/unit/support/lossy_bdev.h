/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A device that keeps only the promises that a drive makes.
 *
 * Its I/O waits until the test steps it, and is carried out and completed in any order. A write is
 * durable only by FUA, or by a Flush that was submitted after the write had completed. A power cut
 * keeps any choice of the others, and of those in flight, and tears them between blocks. Blocks
 * that were never written hold LOSSY_OLD_BYTE.
 */
#pragma once

#include "nvme/bdev/core/kind.h"
#include "tests/unit/support/chance.h"

#define LOSSY_OLD_BYTE 0xdb

struct lossy_options {
	const char *name;
	uint32_t block_size;
	uint64_t block_count;
	uint64_t seed;
	bool deallocated_reads_zeros; /* otherwise the blocks stay, or hold LOSSY_OLD_BYTE again */
	bool writes_through;	      /* it has no cache: a write is durable once it completes */
};

struct lossy_block {
	const uint8_t *bytes; /* never changed; NULL for LOSSY_OLD_BYTE */
	uint64_t write;	      /* the number of the write that made it */
};

struct lossy_bdev {
	struct bdev bdev;
	/* Optional. Runs after the device has carried out a write, a deallocation or a Flush. */
	void (*changed)(struct lossy_bdev *lossy);
	/* Optional. An I/O for which it returns a status fails with that, and changes nothing. */
	nvme_status_t (*fails)(struct lossy_bdev *lossy, const struct bdev_io *io);
	void *context;
	/* The next Flush fails, and the cache is lost, as Linux's page cache is at a write error.
	 */
	bool fails_next_flush;
	uint64_t change_count, bytes_written, failed_flushes, resets;

	struct lossy_options options;
	struct chance chance;
	struct lossy_block *visible, *durable;
	struct list commands;
	unsigned command_count;
	struct list cache;     /* of writes that may not be durable, the oldest first */
	struct list allocated; /* the bytes of all writes */
	uint64_t write_count, clock;
};

/* Close it with bdev_close(), or add it to a set. It may have I/O then, which never completes. */
struct lossy_bdev *lossy_bdev_create(const struct lossy_options *options);

/* Carries out, completes or puts off any one I/O. Returns false if there is none. */
bool lossy_bdev_step(struct lossy_bdev *lossy);

/*
 * The device as the next daemon would find it, if this one were killed now or the power failed.
 * After a kill the cache is still there, and still not durable. `lossy` goes on as it was, and must
 * outlast the result.
 */
struct lossy_bdev *lossy_bdev_after_kill(struct lossy_bdev *lossy, uint64_t seed);
struct lossy_bdev *lossy_bdev_after_power_cut(struct lossy_bdev *lossy, uint64_t seed);

/* Loses the cache as a power cut would, and counts a reset. I/O in flight is carried out again. */
void lossy_bdev_reset(struct lossy_bdev *lossy);

/* Puts whole blocks on the device, durably. */
void lossy_bdev_poke(struct lossy_bdev *lossy, uint64_t offset, const void *bytes, size_t size);

/* What a read would give. */
void lossy_bdev_peek(const struct lossy_bdev *lossy, uint64_t block, void *bytes);
