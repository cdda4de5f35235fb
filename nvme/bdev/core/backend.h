/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a kind of device is built with.
 *
 * A kind that cannot complete I/O within `submit` has a channel for each worker, such as a queue
 * pair or an io_uring. Opening a device tells the workers nothing. `submit` finds the worker's
 * channel by `thread->index` and starts it, and the worker polls it until it stops itself. So an
 * idle device costs a poll nothing.
 */
#pragma once

#include "nvme/bdev/core/health.h"
#include "nvme/bdev/core/kind.h"
#include "nvme/support/mailbox.h"

#include <pthread.h>
#include <string.h>

/*
 * A device that a stack has given up on still has this I/O's buffer, and may fill it late: see
 * watchdog.h. No storage reports this status, and no host sees it.
 */
#define BDEV_SC_BUFFER_LOST NVME_SC_CMD_INTERRUPTED

/* One worker's path to a backend. Only that worker touches it. */
struct bdev_channel {
	/* Returns how much work it did. Calls bdev_channel_stop() when nothing is left. */
	unsigned (*poll)(struct bdev_channel *channel, uint64_t now);
	/* False if the worker may sleep until its `wake_fd` or epoll fires. NULL: it never may. */
	bool (*needs_polling)(const struct bdev_channel *channel);
	struct list waiting; /* I/O that the kind has accepted but not started */
	struct list in_thread;
};

struct bdev_thread {
	_Alignas(CACHE_LINE) struct list channels;
	struct list deferred;
	struct bdev_buffers *buffers; /* by class; see dma.h */
	struct bdev_worker *worker;   /* see watchdog.h; or NULL */
	unsigned index;
	int numa_node;
	int wake_fd;
	int epoll_fd; /* the thread sleeps on it; an event without data only wakes it */
	/* For work that a kind sends from another thread. Each poll begins with it. */
	_Alignas(CACHE_LINE) struct mailbox mailbox;
};

struct bdev_set {
	struct bdev_thread *threads;
	unsigned thread_count;
	void *dma_base;
	size_t dma_size;
	struct bdev_dma *dma;
	struct list devices, stacks;
	unsigned device_count;
	void *by_name, *by_alias, *by_uuid; /* tsearch() trees of these fields of the devices */
	pthread_mutex_t shared_lock;
	struct list shared;
	pthread_mutex_t reach_lock; /* of the next, and for changes of `devices` */
	struct list reach_changes;
};

/* What all of a kind's devices in one set have in common. The kind embeds it in its own struct. */
struct bdev_shared {
	const struct bdev_shared_ops *ops;
	struct list in_set;
};

struct bdev_shared_ops {
	struct bdev_shared *(*create)(struct bdev_set *set, struct error *error);
	/* Optional. Runs before the set closes its devices, and perhaps more than once. */
	void (*stop)(struct bdev_shared *shared);
	void (*destroy)(struct bdev_shared *shared);
};

/* Creates it on the first call with these `ops`, on any thread. It lasts as long as the set. */
struct bdev_shared *bdev_set_get_shared(struct bdev_set *set, const struct bdev_shared_ops *ops,
					struct error *error);

static inline void bdev_channel_init(struct bdev_channel *channel)
{
	list_init(&channel->waiting);
	list_init(&channel->in_thread);
}

static inline void bdev_channel_start(struct bdev_thread *thread, struct bdev_channel *channel)
{
	if (!list_is_linked(&channel->in_thread))
		list_append(&thread->channels, &channel->in_thread);
}

static inline void bdev_channel_stop(struct bdev_channel *channel)
{
	list_remove(&channel->in_thread);
}

/* Has the next poll pass `io` to its backend's submit again, so that long work goes in steps. */
static inline void bdev_io_defer(struct bdev_thread *thread, struct bdev_io *io)
{
	list_append(&thread->deferred, &io->waiting);
}

/* What bdev_submit() does before it calls the device's `submit`. */
static inline void bdev_io_start(struct bdev_io *io, struct bdev *bdev)
{
	io->bdev = bdev;
	io->has_omitted_zeros = false;
	io->status = NVME_SC_SUCCESS;
	io->progress = 0;
	io->parts_in_flight = 0;
	io->step = 0;
}

/* Notes the failure of a part. The first counts, but the loss of the buffer is never hidden. */
static inline void bdev_io_fail(struct bdev_io *io, nvme_status_t status)
{
	if (!io->status || status == BDEV_SC_BUFFER_LOST)
		io->status = status;
}

static inline void bdev_io_complete(struct bdev_io *io, nvme_status_t status)
{
	io->status = status;
	io->done(io);
}

static inline nvme_status_t bdev_io_recheck(const struct bdev_io *io)
{
	return io->recheck ? io->recheck(io) : NVME_SC_SUCCESS;
}

/*
 * Fails the waiting I/O that is no longer wanted, and returns how much that was. I/O with parts in
 * flight only gets its status and leaves the list: the kind completes it with the last part.
 */
unsigned bdev_channel_recheck(struct bdev_channel *channel);

static inline uint64_t bdev_io_offset(const struct bdev_io *io)
{
	return io->first_block * io->bdev->block_size;
}

static inline uint64_t bdev_io_size(const struct bdev_io *io)
{
	return io->block_count * io->bdev->block_size;
}

/* Completes a read whose blocks are all zeros, as those of a hole are. */
static inline void bdev_io_complete_zeros(struct bdev_io *io)
{
	io->has_omitted_zeros = io->may_omit_zeros;
	if (!io->may_omit_zeros)
		memset(io->buffer, 0, bdev_io_size(io));
	bdev_io_complete(io, NVME_SC_SUCCESS);
}

/*
 * For a zeroed `bdev`: checks the name and geometry in `options`, and copies them. Without a UUID
 * in `options` it gets a random one. The kind then sets `source` and what the device can do.
 */
int bdev_init(struct bdev *bdev, const struct bdev_kind *kind, const struct bdev_options *options,
	      struct error *error);

/* Allocates `size` zeroed bytes that start with a bdev, and calls bdev_init(). NULL on failure. */
void *bdev_alloc(size_t size, const struct bdev_kind *kind, const struct bdev_options *options,
		 struct error *error);

/* Sets `storage_id`. Runs of spaces become one, and other bytes outside printable ASCII '?'. */
void bdev_set_storage_id(struct bdev *bdev, const char *format, ...) PRINTF_LIKE(2);

/* The UUID that `text` always maps to. */
void bdev_derive_uuid(uint8_t uuid[16], const char *text);

#define BDEV_WRITES_MAY_BE_LOST "recent writes may be lost, so check the device and the data"

/* The one place where an errno (positive) becomes an NVMe status. */
nvme_status_t bdev_status_from_errno(int code, enum bdev_operation operation);
