/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/core/dma.h"

#include "nvme/bdev/core/backend.h"
#include "nvme/support/buffer_pool.h"
#include "nvme/support/cache_lines.h"

#include <errno.h>

struct bdev_dma {
	pthread_mutex_t lock;
	struct buffer_pool common;
	struct bdev_buffers buffers[][BDEV_BUFFER_CLASSES]; /* by thread */
};

/* These add up to BDEV_DMA_THREAD_SIZE. */
static const struct {
	size_t size;
	unsigned count;
} classes[BDEV_BUFFER_CLASSES] = {
	[BDEV_BUFFER_4K] = {4 * KIB, BDEV_MAX_BUFFERS},
	[BDEV_BUFFER_16K] = {16 * KIB, 64},
	[BDEV_BUFFER_64K] = {BDEV_CHILD_BUFFER_SIZE, 64},
};

static void cut_into_buffers(struct bdev_buffers *buffers, uint8_t *memory)
{
	for (unsigned kind = 0; kind < BDEV_BUFFER_CLASSES; kind++) {
		buffers[kind] = (struct bdev_buffers){
			.free_count = classes[kind].count,
			.memory = memory,
			.buffer_size = classes[kind].size,
			.memory_size = classes[kind].count * classes[kind].size,
		};
		for (unsigned i = classes[kind].count; i-- > 0; memory += classes[kind].size)
			buffers[kind].free[i] = memory;
	}
}

int bdev_set_reserve_dma(struct bdev_set *set, struct error *error)
{
	assert(set->dma_size >= BDEV_DMA_SIZE(set->thread_count));

	uint8_t *end = (uint8_t *)set->dma_base + set->dma_size;
	uint8_t *start = end - BDEV_DMA_SIZE(set->thread_count);
	struct bdev_dma *dma =
		cache_lines_alloc(sizeof(*dma) + set->thread_count * sizeof(dma->buffers[0]));

	if (!dma ||
	    buffer_pool_init(&dma->common, end - BDEV_DMA_COMMON_SIZE, BDEV_DMA_COMMON_SIZE) < 0) {
		free(dma);
		return error_set(error, -ENOMEM, "cannot set up block devices: out of memory");
	}
	pthread_mutex_init(&dma->lock, NULL);
	for (unsigned i = 0; i < set->thread_count; i++) {
		cut_into_buffers(dma->buffers[i], start + i * BDEV_DMA_THREAD_SIZE);
		set->threads[i].buffers = dma->buffers[i];
	}
	set->dma = dma;
	return 0;
}

void bdev_set_free_dma(struct bdev_set *set)
{
	if (!set->dma)
		return;
	buffer_pool_destroy(&set->dma->common);
	pthread_mutex_destroy(&set->dma->lock);
	free(set->dma);
}

void *bdev_dma_alloc(struct bdev_set *set, size_t size, struct error *error)
{
	pthread_mutex_lock(&set->dma->lock);

	void *buffer = buffer_pool_get(&set->dma->common, size);

	pthread_mutex_unlock(&set->dma->lock);
	if (!buffer)
		error_set(error, -ENOMEM,
			  "the %zu MiB of I/O memory for devices' own use are taken; close a "
			  "volume store, or let the calls that are under way end",
			  BDEV_DMA_COMMON_SIZE / MIB);
	return buffer;
}

void bdev_dma_free(struct bdev_set *set, void *buffer)
{
	if (!buffer)
		return;
	pthread_mutex_lock(&set->dma->lock);
	buffer_pool_put(&set->dma->common, buffer);
	pthread_mutex_unlock(&set->dma->lock);
}

bool bdev_dma_owns(const struct bdev_set *set, const void *address)
{
	return buffer_pool_owns(&set->dma->common, address);
}

void *bdev_dma_keep(struct bdev_set *set, const void *address)
{
	pthread_mutex_lock(&set->dma->lock);

	void *buffer = buffer_pool_find(&set->dma->common, address);

	buffer_pool_ref(&set->dma->common, buffer);
	pthread_mutex_unlock(&set->dma->lock);
	return buffer;
}

static size_t offset_in(const struct bdev_buffers *buffers, const void *address)
{
	return (uintptr_t)address - (uintptr_t)buffers->memory;
}

struct bdev_buffers *bdev_buffers_owning(const struct bdev_thread *thread, const void *address)
{
	for (unsigned kind = 0; kind < BDEV_BUFFER_CLASSES; kind++)
		if (offset_in(&thread->buffers[kind], address) < thread->buffers[kind].memory_size)
			return &thread->buffers[kind];
	return NULL;
}

void *bdev_buffers_keep(struct bdev_buffers *buffers, const void *address)
{
	size_t index = offset_in(buffers, address) / buffers->buffer_size;

	buffers->extra_references[index]++;
	buffers->all_extra_references++;
	return buffers->memory + index * buffers->buffer_size;
}

bool bdev_buffers_drop_extra_reference(struct bdev_buffers *buffers, const void *buffer)
{
	size_t index = offset_in(buffers, buffer) / buffers->buffer_size;

	if (!buffers->extra_references[index])
		return false;
	buffers->extra_references[index]--;
	buffers->all_extra_references--;
	return true;
}
