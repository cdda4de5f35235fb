/* SPDX-License-Identifier: BSD-3-Clause */
/* Received bytes that wait for their reader. Empty, and unallocated, on the usual path. */
#pragma once

#include "nvmfx/util.h"

struct byte_queue {
	uint8_t *bytes;
	size_t start, end, capacity;
};

static inline size_t byte_queue_length(const struct byte_queue *queue)
{
	return queue->end - queue->start;
}

/* Makes room for `length` more bytes and returns it, or NULL. The caller then advances `end`. */
uint8_t *byte_queue_reserve(struct byte_queue *queue, size_t length);

int byte_queue_append(struct byte_queue *queue, const void *bytes, size_t length);
void byte_queue_free(struct byte_queue *queue);
