/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One thread's I/O buffers: contiguous, page-aligned, in powers of two from 4 KiB to 2 MiB.
 *
 * A buddy allocator that merges lazily. A returned buffer goes on a stack for its size, so the
 * next request gets it while it is still in cache, and buddies are merged only when a request
 * would otherwise fail. Nothing is stored in the buffers themselves.
 */
#pragma once

#include "nvmfx/list.h"

#define BUFFER_PAGE_SIZE (4 * KIB)
#define BUFFER_ORDERS 10
#define BUFFER_MAX_SIZE (BUFFER_PAGE_SIZE << (BUFFER_ORDERS - 1))

struct buffer_page {
	struct list in_pool;
	uint32_t extra_references;
	uint8_t order;
	bool is_merged_free; /* heads a block on a `merged` list */
};

struct buffer_pool {
	uint8_t *base;
	size_t size, free_bytes;
	struct buffer_page *pages;
	struct list recent[BUFFER_ORDERS]; /* free blocks by order, as they were returned */
	struct list merged[BUFFER_ORDERS]; /* free blocks that cannot be merged further */
};

/* `size` is a multiple of BUFFER_MAX_SIZE. */
int buffer_pool_init(struct buffer_pool *pool, void *base, size_t size);
void buffer_pool_destroy(struct buffer_pool *pool);

/* For 1 to BUFFER_MAX_SIZE bytes. Returns NULL when there is none; the contents are stale. */
void *buffer_pool_get(struct buffer_pool *pool, size_t size);

/* Drops one reference. The buffer is free after its last. */
void buffer_pool_put(struct buffer_pool *pool, void *buffer);

/* The buffer that `address` is in. It must be in use. */
void *buffer_pool_find(const struct buffer_pool *pool, const void *address);

static inline struct buffer_page *buffer_pool_page_of(const struct buffer_pool *pool,
						      const void *buffer)
{
	return &pool->pages[(size_t)((const uint8_t *)buffer - pool->base) / BUFFER_PAGE_SIZE];
}

static inline void buffer_pool_ref(struct buffer_pool *pool, void *buffer)
{
	buffer_pool_page_of(pool, buffer)->extra_references++;
}

/* How much of the pool a buffer takes. */
static inline size_t buffer_pool_size_of(const struct buffer_pool *pool, const void *buffer)
{
	return BUFFER_PAGE_SIZE << buffer_pool_page_of(pool, buffer)->order;
}

/* From any thread. */
static inline size_t buffer_pool_bytes_in_use(const struct buffer_pool *pool)
{
	return pool->size - __atomic_load_n(&pool->free_bytes, __ATOMIC_RELAXED);
}

static inline bool buffer_pool_owns(const struct buffer_pool *pool, const void *buffer)
{
	return (uintptr_t)buffer - (uintptr_t)pool->base < pool->size;
}

/* How much of a pool a request for `size` bytes takes. */
static inline size_t buffer_footprint(size_t size)
{
	return size <= BUFFER_PAGE_SIZE ? BUFFER_PAGE_SIZE : round_up_to_power_of_two(size);
}
