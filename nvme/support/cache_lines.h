/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Memory for what a worker writes during I/O. With malloc(), its first and last cache line could
 * also hold another worker's object. Both functions may return NULL; free() frees.
 */
#pragma once

#include "nvmfx/util.h"

#include <stdlib.h>
#include <string.h>

static inline void *cache_lines_alloc(size_t size)
{
	return aligned_alloc(CACHE_LINE, align_up(size, CACHE_LINE));
}

static inline void *cache_lines_alloc_zeroed(size_t size)
{
	void *memory = cache_lines_alloc(size);

	return memory ? memset(memory, 0, size) : NULL;
}
