/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/buffer_pool.h"

#include <errno.h>
#include <stdlib.h>

static void add_merged(struct buffer_pool *pool, struct buffer_page *page, unsigned order)
{
	page->order = order;
	page->is_merged_free = true;
	list_prepend(&pool->merged[order], &page->in_pool);
}

int buffer_pool_init(struct buffer_pool *pool, void *base, size_t size)
{
	*pool = (struct buffer_pool){.base = base, .size = size, .free_bytes = size};
	pool->pages = calloc(size / BUFFER_PAGE_SIZE, sizeof(*pool->pages));
	if (!pool->pages)
		return -ENOMEM;
	for (unsigned order = 0; order < BUFFER_ORDERS; order++) {
		list_init(&pool->recent[order]);
		list_init(&pool->merged[order]);
	}
	for (size_t offset = 0; offset < size; offset += BUFFER_MAX_SIZE)
		add_merged(pool, &pool->pages[offset / BUFFER_PAGE_SIZE], BUFFER_ORDERS - 1);
	return 0;
}

void buffer_pool_destroy(struct buffer_pool *pool)
{
	free(pool->pages);
}

static struct buffer_page *pop(struct list *stack)
{
	if (list_is_empty(stack))
		return NULL;

	struct buffer_page *page = list_first(stack, struct buffer_page, in_pool);

	list_remove(&page->in_pool);
	page->is_merged_free = false;
	return page;
}

static struct buffer_page *split_off(struct buffer_pool *pool, unsigned wanted)
{
	for (unsigned order = wanted; order < BUFFER_ORDERS; order++) {
		struct buffer_page *page = pop(&pool->merged[order]);

		if (!page)
			continue;
		while (order-- > wanted)
			add_merged(pool, page + (1U << order), order);
		page->order = wanted;
		return page;
	}
	return NULL;
}

static void merge(struct buffer_pool *pool, struct buffer_page *page)
{
	size_t index = page - pool->pages;
	unsigned order = page->order;

	for (; order < BUFFER_ORDERS - 1; order++) {
		struct buffer_page *buddy = &pool->pages[index ^ (1U << order)];

		if (!buddy->is_merged_free || buddy->order != order)
			break;
		list_remove(&buddy->in_pool);
		buddy->is_merged_free = false;
		index &= ~((size_t)1 << order);
	}
	add_merged(pool, &pool->pages[index], order);
}

static struct buffer_page *get_cold(struct buffer_pool *pool, unsigned order)
{
	struct buffer_page *page = split_off(pool, order);

	if (page)
		return page;
	for (unsigned other = 0; other < BUFFER_ORDERS; other++)
		while ((page = pop(&pool->recent[other])))
			merge(pool, page);
	return split_off(pool, order);
}

static void set_free_bytes(struct buffer_pool *pool, size_t bytes)
{
	__atomic_store_n(&pool->free_bytes, bytes, __ATOMIC_RELAXED);
}

void *buffer_pool_get(struct buffer_pool *pool, size_t size)
{
	size_t footprint = buffer_footprint(size);
	unsigned order = __builtin_ctzl(footprint / BUFFER_PAGE_SIZE);
	struct buffer_page *page = pop(&pool->recent[order]);

	if (unlikely(!page) && !(page = get_cold(pool, order)))
		return NULL;
	set_free_bytes(pool, pool->free_bytes - footprint);
	return pool->base + (page - pool->pages) * BUFFER_PAGE_SIZE;
}

void buffer_pool_put(struct buffer_pool *pool, void *buffer)
{
	struct buffer_page *page = buffer_pool_page_of(pool, buffer);

	if (page->extra_references) {
		page->extra_references--;
		return;
	}
	set_free_bytes(pool, pool->free_bytes + (BUFFER_PAGE_SIZE << page->order));
	list_prepend(&pool->recent[page->order], &page->in_pool);
}

/* Only a block's first page has its order. Each half of a block that is split starts with one. */
void *buffer_pool_find(const struct buffer_pool *pool, const void *address)
{
	size_t index = buffer_pool_page_of(pool, address) - pool->pages;
	unsigned order = BUFFER_ORDERS - 1;

	while (pool->pages[index >> order << order].order != order)
		order--;
	return pool->base + (index >> order << order) * BUFFER_PAGE_SIZE;
}
