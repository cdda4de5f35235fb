/* SPDX-License-Identifier: BSD-3-Clause */
/* The part of a log page that a host has asked for. The page is written piece by piece. */
#pragma once

#include "nvmfx/util.h"

#include <string.h>

struct log_window {
	uint8_t *data;
	uint64_t offset, length;
	uint64_t page_size; /* the end of the furthest piece so far */
};

/* Copies whatever part of the piece lies in the window. */
static inline void log_window_put(struct log_window *window, uint64_t position, const void *bytes,
				  size_t size)
{
	window->page_size = MAX(window->page_size, position + size);
	if (window->offset >= position + size)
		return;

	uint64_t start = MAX(position, window->offset);
	uint64_t end = MIN(position + size, window->offset + window->length);

	if (start < end)
		memcpy(window->data + (start - window->offset),
		       (const uint8_t *)bytes + (start - position), end - start);
}
