/* SPDX-License-Identifier: BSD-3-Clause */
/* How a thread that may block has a worker do I/O for it. */
#pragma once

#include "nvme/bdev/volume/volume.h"
#include "nvme/support/mailbox.h"

#include <semaphore.h>

#define DEVICE_MAX_RANGES 64

/* Waits for a post, in the way that volume_wait_by() has chosen for this thread. */
void blocking_wait(sem_t *done);

/* Fills in an I/O for whole blocks of `base`, given in bytes. */
static inline void base_io_prepare(struct bdev_io *io, const struct bdev *base,
				   enum bdev_operation operation, uint64_t offset, uint64_t size,
				   void *buffer)
{
	unsigned shift = __builtin_ctz(base->block_size);

	*io = (struct bdev_io){.operation = operation,
			       .first_block = offset >> shift,
			       .block_count = size >> shift,
			       .buffer = buffer};
}

/* A failed I/O's status, in words. */
const char *base_status_text(nvme_status_t status);

struct base_device {
	struct bdev_set *set;
	struct bdev *base;
	uint8_t *buffer;
	size_t buffer_size; /* a power of two, of at least a cluster */
};

struct base_range {
	uint64_t offset, size;
	uint8_t *buffer; /* within the device's */
};

struct io_batch {
	struct message message;
	struct bdev_thread *thread;
	struct bdev *base;
	unsigned count, unfinished;
	sem_t done;
	struct batch_io {
		struct bdev_io io;
		struct io_batch *batch;
	} ios[DEVICE_MAX_RANGES];
};

/* Borrows a buffer that the base can reach. */
int base_device_open(struct base_device *device, struct bdev_set *set, struct bdev *base,
		     struct error *error);
void base_device_close(struct base_device *device);

static inline uint64_t base_size(const struct bdev *base)
{
	return base->block_count * base->block_size;
}

/* Runs up to DEVICE_MAX_RANGES I/Os at once, and waits for all. */
int base_device_run(const struct base_device *device, enum bdev_operation operation,
		    const struct base_range *ranges, unsigned count, struct error *error);

/* Into the start of the device's buffer, which must hold it. */
int base_device_read(const struct base_device *device, uint64_t offset, size_t size,
		     struct error *error);

/* The same in two steps, into any part of that buffer. The second must follow the first. */
void base_device_start_read(const struct base_device *device, struct io_batch *batch,
			    struct base_range range);
int io_batch_wait(struct io_batch *batch, struct error *error);

/* Writes zeros, and flushes. */
int base_device_wipe(const struct base_device *device, uint64_t offset, uint64_t size,
		     struct error *error);
