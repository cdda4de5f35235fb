/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Whether a controller's cache may hold writes that we have acknowledged. It tells a controller
 * that went away with nothing to lose from one that may have lost data. Only the first write after
 * a Flush stores anything here, so workers do not contend for the cache line.
 */
#pragma once

#include "nvme/bdev/core/bdev.h"

#include <stdatomic.h>

struct unflushed_writes {
	_Atomic uint32_t epoch;	  /* odd once a write has ended since the latest Flush began */
	_Atomic uint32_t flushed; /* the epoch that the latest successful Flush began */
};

static inline void unflushed_note_start(struct unflushed_writes *writes, struct bdev_io *io)
{
	if (likely(io->operation != BDEV_FLUSH))
		return;

	uint32_t seen = writes->epoch;

	/* If the exchange fails, another Flush has just done the same. */
	io->flush_epoch = seen + seen % 2;
	atomic_compare_exchange_strong(&writes->epoch, &seen, io->flush_epoch);
}

static inline void unflushed_note_success(struct unflushed_writes *writes, const struct bdev_io *io)
{
	if (io->operation == BDEV_FLUSH) {
		if (io->flush_epoch == writes->epoch)
			writes->flushed = io->flush_epoch;
	} else if (io->operation != BDEV_READ && !io->force_unit_access && writes->epoch % 2 == 0) {
		writes->epoch |= 1;
	}
}

/* Before any I/O, for the writes of an earlier daemon. */
static inline void unflushed_inherit(struct unflushed_writes *writes, bool exist)
{
	writes->epoch = exist;
}

static inline bool unflushed_writes_exist(const struct unflushed_writes *writes)
{
	return writes->epoch != writes->flushed;
}
