/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A RAM disk's memory. It is a memfd, so that a successor can map it, whatever its size.
 *
 * Unlike private memory, a memfd takes a page for a read too, and by default gets no transparent
 * huge pages. So a byte for each huge page's worth of data, an *extent*, says whether it has been
 * written. Reads leave the others alone, and a thread has the written ones collapsed into huge
 * pages. Those bytes follow the data in the memfd, so their values and place are part of what an
 * upgrade hands over.
 */
#pragma once

#include "nvme/bdev/core/backend.h"
#include "nvme/support/mailbox.h"

#define RAM_EXTENT_SIZE (2 * MIB)

enum ram_extent_state {
	RAM_EXTENT_EMPTY = 0,
	RAM_EXTENT_WRITTEN = 1,
	RAM_EXTENT_COLLAPSED = 2, /* or that has been tried */
};

struct ram_pages {
	uint8_t *bytes;
	_Atomic uint8_t *extents;
	size_t size;
	int fd;
	const char *why_no_fd; /* if that is negative; the pages are then anonymous */

	struct mailbox *collapser; /* NULL if huge pages are not wanted */
	struct message collapse;
	atomic_bool is_collapse_due, is_closed;
	atomic_uint references;
};

/* With a negative `fd` they are new. Otherwise it takes `fd`. NULL, with errno, on failure. */
struct ram_pages *ram_pages_map(struct bdev_set *set, size_t size, int fd);
void ram_pages_close(struct ram_pages *pages);

void ram_pages_zero(struct ram_pages *pages, uint64_t start, uint64_t end);

/* The slow halves of the two below. */
void ram_pages_read_sparse(const struct ram_pages *pages, uint8_t *to, uint64_t start, size_t size);
void ram_pages_note_written(struct ram_pages *pages, uint64_t start, size_t size);

static inline bool ram_pages_exist_at(const struct ram_pages *pages, uint64_t offset)
{
	return atomic_load_explicit(&pages->extents[offset / RAM_EXTENT_SIZE],
				    memory_order_relaxed);
}

/* NOLINTNEXTLINE(misc-redundant-expression): they are equal only by chance. */
static_assert(BDEV_MAX_IO_SIZE <= RAM_EXTENT_SIZE, "an I/O lies in at most two extents");

static inline void ram_pages_read(const struct ram_pages *pages, void *to, uint64_t start,
				  size_t size)
{
	if (likely(ram_pages_exist_at(pages, start) && ram_pages_exist_at(pages, start + size - 1)))
		memcpy(to, pages->bytes + start, size);
	else
		ram_pages_read_sparse(pages, to, start, size);
}

/* The data goes first, so that no zeroing at the same time leaves any in an empty extent. */
static inline void ram_pages_write(struct ram_pages *pages, const void *from, uint64_t start,
				   size_t size)
{
	memcpy(pages->bytes + start, from, size);
	atomic_signal_fence(memory_order_seq_cst);
	if (unlikely(!ram_pages_exist_at(pages, start) ||
		     !ram_pages_exist_at(pages, start + size - 1)))
		ram_pages_note_written(pages, start, size);
}
