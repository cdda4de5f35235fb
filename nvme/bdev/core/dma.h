/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The part of a set's DMA region that is for the kinds' own use: buffers that last as long as a
 * device, and on each thread buffers that child I/Os borrow.
 */
#pragma once

#include "nvme/bdev/core/bdev.h"

#define BDEV_CHILD_BUFFER_SIZE (64 * KIB)
#define BDEV_DMA_THREAD_SIZE (6 * MIB)
#define BDEV_DMA_COMMON_SIZE (8 * MIB)
#define BDEV_DMA_SIZE(thread_count) ((thread_count)*BDEV_DMA_THREAD_SIZE + BDEV_DMA_COMMON_SIZE)

/*
 * Gives the kinds the last BDEV_DMA_SIZE() bytes of the set's region: each thread's part, and then
 * the common one. A set has no stacks without this. It touches none of that memory.
 */
int bdev_set_reserve_dma(struct bdev_set *set, struct error *error);

/*
 * From the common part, for up to 2 MiB, rounded up to a power of two. The contents are stale. On
 * any thread, with a lock. NULL if there is no room.
 */
void *bdev_dma_alloc(struct bdev_set *set, size_t size, struct error *error);
void bdev_dma_free(struct bdev_set *set, void *buffer); /* takes NULL */

/* The rest is for nvme/bdev/core. */

bool bdev_dma_owns(const struct bdev_set *set, const void *address);

/* Returns the buffer that `address` is in, which then needs one more bdev_dma_free(). */
void *bdev_dma_keep(struct bdev_set *set, const void *address);

enum bdev_buffer_class {
	BDEV_BUFFER_4K,
	BDEV_BUFFER_16K,
	BDEV_BUFFER_64K,
	BDEV_BUFFER_CLASSES
};

#define BDEV_MAX_BUFFERS 256 /* of one class on one thread */

struct bdev_buffers {
	_Alignas(CACHE_LINE) unsigned free_count;
	unsigned all_extra_references;
	uint8_t *memory;
	size_t buffer_size, memory_size;
	void *free[BDEV_MAX_BUFFERS];
	uint16_t extra_references[BDEV_MAX_BUFFERS];
};

/* Those of the thread's that `address` is in, or NULL. */
struct bdev_buffers *bdev_buffers_owning(const struct bdev_thread *thread, const void *address);

/* Returns the buffer that `address` is in, which then needs one more bdev_buffers_put(). */
void *bdev_buffers_keep(struct bdev_buffers *buffers, const void *address);

/* False if it had none. */
bool bdev_buffers_drop_extra_reference(struct bdev_buffers *buffers, const void *buffer);

static inline void bdev_buffers_put(struct bdev_buffers *buffers, void *buffer)
{
	if (likely(!buffers->all_extra_references) ||
	    !bdev_buffers_drop_extra_reference(buffers, buffer))
		buffers->free[buffers->free_count++] = buffer;
}

static inline enum bdev_buffer_class bdev_buffer_class_for(size_t size)
{
	if (size <= 4 * KIB)
		return BDEV_BUFFER_4K;
	return size <= 16 * KIB ? BDEV_BUFFER_16K : BDEV_BUFFER_64K;
}

void bdev_set_free_dma(struct bdev_set *set);
