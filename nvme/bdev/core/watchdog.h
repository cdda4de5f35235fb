/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Lets a stack give up on a base that hangs, and go on without it.
 *
 * I/O that the kernel or a drive has taken cannot be called back, and may use its buffer at any
 * later time. So the watchdog sends the base a child of each I/O. Giving up completes the I/O and
 * leaves the child behind, with a reference that keeps its buffer from being used again.
 *
 *   the I/O's buffer is            the child has     and on giving up, the I/O ends with
 *   a host's, for a write          that buffer       BDEV_SC_GIVEN_UP
 *   a host's, for a read           that buffer       BDEV_SC_BUFFER_LOST
 *   a child's own, for a write     that buffer       BDEV_SC_GIVEN_UP
 *   the caller's own (see below)   that buffer       BDEV_SC_BUFFER_LOST
 *   any other, as for metadata     a copy            BDEV_SC_GIVEN_UP
 *
 * Every stack passes BDEV_SC_BUFFER_LOST upward, and the transport runs the read again in another
 * buffer.
 */
#pragma once

#include "nvme/bdev/core/stack.h"

#define BDEV_SC_GIVEN_UP NVME_SC_INTERNAL

/* What watchdogs need of the loop that polls a bdev_thread. Without it, they copy all data. */
struct bdev_worker {
	uint8_t *buffers; /* those of its own pool that hosts' commands get */
	size_t buffers_size;
	/* Takes a reference to the buffer that `address` is in, and returns that buffer. */
	void *(*keep_buffer)(struct bdev_worker *worker, const void *address);
	void (*put_buffer)(struct bdev_worker *worker, void *buffer);
	/* Has the loop poll at that time, even if it sleeps. */
	void (*set_alarm)(struct bdev_worker *worker, uint64_t deadline);
};

struct bdev_watchdog {
	struct bdev *entry; /* takes the base's I/O. It is the base itself if that cannot hang. */
};

/*
 * On any thread. It claims nothing. While some I/O is older than `timeout`, in nanoseconds,
 * `overdue` runs a few times a second on that I/O's worker. It may give up, or do nothing and so
 * go on waiting. Stacks below the base get a little longer, so that they can give up first.
 */
struct bdev_watchdog *bdev_watchdog_create(struct bdev_set *set, struct bdev *base,
					   uint64_t timeout, void (*overdue)(void *owner),
					   void *owner, struct error *error);

/*
 * On any thread, once all that was submitted has ended and each worker has polled since. Children
 * that were left behind end by themselves; see bdev_check_not_hung(). Takes NULL.
 */
void bdev_watchdog_destroy(struct bdev_watchdog *watchdog);

/* As bdev_submit() to the base, but `io->bdev` need not be the base afterwards. */
static inline void bdev_watchdog_submit(struct bdev_watchdog *watchdog, struct bdev_thread *thread,
					struct bdev_io *io)
{
	bdev_submit(thread, watchdog->entry, io);
}

/*
 * The same without a copy, for a buffer from bdev_dma_alloc() or a child's own. After
 * BDEV_SC_BUFFER_LOST the caller may only free it.
 */
void bdev_watchdog_submit_own(struct bdev_watchdog *watchdog, struct bdev_thread *thread,
			      struct bdev_io *io);

/* The same, always with a copy: for writing what a read has got, which may yet be decrypted. */
void bdev_watchdog_submit_copy(struct bdev_watchdog *watchdog, struct bdev_thread *thread,
			       struct bdev_io *io);

/*
 * On any thread. Each worker ends the I/O that it has here in its next poll, and later I/O ends at
 * once with BDEV_SC_GIVEN_UP. A write that ends so may yet be done, wholly or in part.
 */
void bdev_watchdog_give_up(struct bdev_watchdog *watchdog);

/*
 * On any thread, once the I/O from before giving up has ended: lets I/O through again. Returns
 * false, and does not, while the base still has children that were left behind.
 */
bool bdev_watchdog_resume(struct bdev_watchdog *watchdog);

/*
 * Fails with -EBUSY while the device has children that were left behind. Until they end it cannot
 * be closed, handed over or given to another user, whose data a late write would destroy.
 */
int bdev_check_not_hung(const struct bdev *bdev, struct error *error);

/* The same for all of a set's devices. */
int bdev_set_check_not_hung(struct bdev_set *set, struct error *error);
