/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/memory/ram_pages.h"

#include "nvme/support/mailbox_thread.h"
#include "nvme/support/race_hints.h"
#include "nvme/support/sysfs.h"
#include "nvme/support/undumped.h"

#include <errno.h>
#include <linux/mman.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* Below this, clearing is cheaper than a system call, a TLB flush and later page faults. */
#define MIN_RELEASE_SIZE (256 * KIB)

/* The states start at a multiple of any page size, so that no hole reaches them. */
#define STATES_ALIGNMENT (64 * KIB)

static size_t mapping_size(size_t size)
{
	return align_up(size, STATES_ALIGNMENT) + howmany(size, RAM_EXTENT_SIZE);
}

static void release(struct ram_pages *pages)
{
	if (--pages->references)
		return;
	munmap(pages->bytes, mapping_size(pages->size));
	if (pages->fd >= 0)
		close(pages->fd);
	free(pages);
}

/* Huge pages. Collapsing waits for every CPU, and perhaps for compaction, so no worker does it. */

struct collapser {
	struct bdev_shared shared;
	struct mailbox_thread thread; /* not started if the machine wants no huge pages */
};

static bool change_state(struct ram_pages *pages, size_t extent, uint8_t from, uint8_t to)
{
	return atomic_load_explicit(&pages->extents[extent], memory_order_relaxed) == from &&
	       atomic_compare_exchange_strong(&pages->extents[extent], &from, to);
}

static void collapse_written(struct message *message)
{
	struct ram_pages *pages = container_of(message, struct ram_pages, collapse);

	atomic_exchange(&pages->is_collapse_due, false);
	for (size_t i = 0; i < pages->size / RAM_EXTENT_SIZE && !pages->is_closed; i++) {
		uint8_t *start = pages->bytes + i * RAM_EXTENT_SIZE;

		if (!change_state(pages, i, RAM_EXTENT_WRITTEN, RAM_EXTENT_COLLAPSED))
			continue;
		/* It fails while a worker is faulting one of the small pages in. */
		for (unsigned tries = 0; tries < 8; tries++)
			if (madvise(start, RAM_EXTENT_SIZE, MADV_COLLAPSE) == 0 || errno != EAGAIN)
				break;
	}
	release(pages);
}

static struct bdev_shared *create_collapser(struct bdev_set *set, struct error *error)
{
	struct collapser *collapser = calloc(1, sizeof(*collapser));
	char choices[64];

	(void)set;
	if (!collapser) {
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	if (sysfs_read(choices, sizeof(choices), "/sys/kernel/mm/transparent_hugepage/enabled") ==
		    0 &&
	    !strstr(choices, "[never]"))
		mailbox_thread_start(&collapser->thread, "nvmfx-ram");
	return &collapser->shared;
}

static void destroy_collapser(struct bdev_shared *shared)
{
	struct collapser *collapser = container_of(shared, struct collapser, shared);

	mailbox_thread_stop(&collapser->thread);
	free(collapser);
}

static struct mailbox *find_collapser(struct bdev_set *set)
{
	static const struct bdev_shared_ops ops = {.create = create_collapser,
						   .destroy = destroy_collapser};
	struct bdev_shared *shared = bdev_set_get_shared(set, &ops, &(struct error){0});
	struct collapser *collapser =
		shared ? container_of(shared, struct collapser, shared) : NULL;

	return collapser && collapser->thread.is_started ? &collapser->thread.mailbox : NULL;
}

/* I/O. */

void ram_pages_note_written(struct ram_pages *pages, uint64_t start, size_t size)
{
	change_state(pages, start / RAM_EXTENT_SIZE, RAM_EXTENT_EMPTY, RAM_EXTENT_WRITTEN);
	change_state(pages, (start + size - 1) / RAM_EXTENT_SIZE, RAM_EXTENT_EMPTY,
		     RAM_EXTENT_WRITTEN);
	if (!pages->collapser || atomic_exchange(&pages->is_collapse_due, true))
		return;
	pages->references++;
	mailbox_post(pages->collapser, &pages->collapse, collapse_written);
}

static size_t length_in_extent(uint64_t start, uint64_t end)
{
	return MIN(end - start, RAM_EXTENT_SIZE - start % RAM_EXTENT_SIZE);
}

void ram_pages_read_sparse(const struct ram_pages *pages, uint8_t *to, uint64_t start, size_t size)
{
	for (size_t done = 0, length; done < size; done += length) {
		length = length_in_extent(start + done, start + size);
		if (ram_pages_exist_at(pages, start + done))
			memcpy(to + done, pages->bytes + start + done, length);
		else
			memset(to + done, 0, length);
	}
}

static void clear(struct ram_pages *pages, uint64_t start, uint64_t end)
{
	for (size_t length; start < end; start += length) {
		length = length_in_extent(start, end);
		if (ram_pages_exist_at(pages, start))
			memset(pages->bytes + start, 0, length);
	}
}

void ram_pages_zero(struct ram_pages *pages, uint64_t start, uint64_t end)
{
	if (end - start < MIN_RELEASE_SIZE) {
		clear(pages, start, end);
		return;
	}

	uint64_t page_size = getpagesize();
	uint64_t hole_start = align_up(start, page_size), hole_end = end & ~(page_size - 1);

	clear(pages, start, hole_start);
	clear(pages, hole_end, end);
	/* Before the hole is made: see ram_pages_write(). */
	for (size_t i = howmany(start, RAM_EXTENT_SIZE); i < end / RAM_EXTENT_SIZE; i++)
		pages->extents[i] = RAM_EXTENT_EMPTY;
	if (madvise(pages->bytes + hole_start, hole_end - hole_start, MADV_REMOVE) < 0)
		memset(pages->bytes + hole_start, 0, hole_end - hole_start);
}

/* Start and end. */

/* A memfd is charged as it is written, and a worker that was refused a page would get SIGBUS. */
static bool is_overcommit_strict(void)
{
	char mode[8];

	return sysfs_read(mode, sizeof(mode), "/proc/sys/vm/overcommit_memory") == 0 &&
	       strcmp(mode, "2") == 0;
}

/* Descriptors are given out from the lowest, and hosts need them more. */
static bool takes_scarce_descriptor(int fd)
{
	struct rlimit limit;

	return fd >= 0 && getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)fd > limit.rlim_cur / 2;
}

static void map_new(struct ram_pages *pages)
{
	if (is_overcommit_strict()) {
		pages->bytes = undumped_map_shared_anonymous(mapping_size(pages->size));
		pages->why_no_fd = "vm.overcommit_memory was 2";
		return;
	}
	pages->bytes = undumped_map_shared("RAM disk", mapping_size(pages->size), &pages->fd);
	if (takes_scarce_descriptor(pages->fd)) {
		close(pages->fd);
		pages->fd = -EMFILE;
	}
	if (pages->fd < 0)
		pages->why_no_fd = pages->fd == -EFBIG ? "`ulimit -f` was too low"
						       : "descriptors were short (`ulimit -n`)";
}

struct ram_pages *ram_pages_map(struct bdev_set *set, size_t size, int fd)
{
	struct ram_pages *pages = malloc(sizeof(*pages));

	if (!pages)
		return NULL;
	*pages = (struct ram_pages){.size = size, .fd = fd, .references = 1};
	if (fd < 0)
		map_new(pages);
	else
		pages->bytes = undumped_map_file(fd, mapping_size(size));
	if (!pages->bytes) {
		free(pages);
		return NULL;
	}
	pages->extents = (_Atomic uint8_t *)(pages->bytes + align_up(size, STATES_ALIGNMENT));
	if (size >= RAM_EXTENT_SIZE) {
		madvise(pages->bytes, size / RAM_EXTENT_SIZE * RAM_EXTENT_SIZE, MADV_HUGEPAGE);
		pages->collapser = find_collapser(set);
	}
	/* Two workers may touch one block at once: ordering such commands is the hosts' job. */
	race_hint_exempt(pages->bytes, size);
	return pages;
}

void ram_pages_close(struct ram_pages *pages)
{
	pages->is_closed = true;
	release(pages);
}
