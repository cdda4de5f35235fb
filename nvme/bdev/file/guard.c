/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Detects that an exported file has lost its data, so that hosts get errors rather than zeros.
 *
 * The size alone misses a truncation after which the file grew again, by `cp` onto it or by our own
 * next write, and inotify cannot tell a truncation from those writes. But truncating is the one
 * thing that takes away even the private copy of a mapped page; writes and holes leave it. So we
 * map the file's last page privately, put a random mark in our copy, and see whether it stays.
 *
 * The page is only touched through system calls, which fail where our own access would raise
 * SIGBUS. While the file keeps its name, a check needs nothing from a disk or file server, so a
 * worker may run one.
 */
#include "nvme/bdev/file/guard.h"

#include "nvme/bdev/file/disk.h"
#include "nvme/support/clock.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define CHECK_INTERVAL (100 * MILLISECOND)
#define FAULT_MASK ((uintptr_t)3)

static const char *const fault_texts[] = {
	[FILE_DELETED] = "was deleted while in use",
	[FILE_REPLACED] = "was replaced while in use",
	[FILE_TRUNCATED] = "was truncated while in use",
};

static uint32_t *page_of(uintptr_t state)
{
	return (uint32_t *)(state & ~FAULT_MASK); /* NOLINT(performance-no-int-to-ptr) */
}

/* A futex operation that wakes nobody: it only has the kernel compare the word. */
static bool holds_mark(const uint32_t *page, uint32_t mark)
{
	return syscall(SYS_futex, page, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, page + 1, mark) == 0;
}

static bool write_mark(uint32_t *page, uint32_t mark)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return false;

	bool is_written = write(ends[1], &mark, sizeof(mark)) == sizeof(mark) &&
			  read(ends[0], page, sizeof(mark)) == sizeof(mark);

	close(ends[0]);
	close(ends[1]);
	return is_written;
}

static uint32_t *map_marked(int fd, off_t offset, uint32_t mark)
{
	uint32_t *page = mmap(NULL, 1, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | (fd < 0 ? MAP_ANONYMOUS : 0), fd, offset);

	if (page == MAP_FAILED)
		return NULL;
	madvise(page, 1, MADV_RANDOM); /* no read-ahead */
	madvise(page, 1, MADV_DONTDUMP);
	if (write_mark(page, mark) && holds_mark(page, mark))
		return page;
	munmap(page, 1);
	return NULL;
}

static uint32_t *mark_last_page(const struct file_guard *guard, uint64_t size, struct error *error)
{
	off_t page_size = sysconf(_SC_PAGESIZE), offset = (size - 1) / page_size * page_size;
	uint32_t *page = map_marked(guard->fd, offset, guard->mark);

	if (page) {
		/* Direct writes are slower to a file that has anything in the page cache. */
		posix_fadvise(guard->fd, offset, page_size, POSIX_FADV_DONTNEED);
		return page;
	}
	log_info("%s: cannot map its last page, so only its size will show a truncation",
		 guard->path);
	page = map_marked(-1, 0, guard->mark);
	if (!page)
		error_set(error, -errno, "%s: cannot map a page to watch it with: %m", guard->path);
	return page;
}

/* NFS hides a deleted file that is still open under such a name. */
static bool is_hidden_by_nfs(const char *name)
{
	return strncmp(basename(name), ".nfs", strlen(".nfs")) == 0;
}

/* A file that was only renamed loses nothing, unless another has taken its place. */
static enum file_fault examine_name(const struct file_guard *guard, bool has_links)
{
	char link[32], name[PATH_MAX];
	struct statx other;

	snprintf(link, sizeof(link), "/proc/self/fd/%d", guard->fd);

	ssize_t length = readlink(link, name, sizeof(name) - 1);

	name[MAX(length, 0)] = '\0';
	if (has_links && strcmp(name, guard->path) == 0)
		return FILE_INTACT;
	if (statx(AT_FDCWD, guard->path, AT_STATX_DONT_SYNC, STATX_INO, &other) == 0 &&
	    (other.stx_ino != guard->inode ||
	     makedev(other.stx_dev_major, other.stx_dev_minor) != guard->device))
		return FILE_REPLACED;
	return has_links && !is_hidden_by_nfs(name) ? FILE_INTACT : FILE_DELETED;
}

static enum file_fault examine(const struct file_guard *guard, const uint32_t *page)
{
	uint64_t size = guard->size;
	struct statx file;

	/* If statx() fails, so will the I/O, which then reports the real cause. */
	if (statx(guard->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_NLINK | STATX_SIZE,
		  &file) < 0)
		return FILE_INTACT;
	return examine_name(guard, file.stx_nlink)
		       ?: (file.stx_size < size || !holds_mark(page, guard->mark) ? FILE_TRUNCATED
										  : FILE_INTACT);
}

static void report(const struct file_guard *guard, enum file_fault fault)
{
	if (fault == FILE_TRUNCATED)
		log_error("%s: %s, so its I/O fails; delete its bdev and create it again, or "
			  "rescan it if it was meant to shrink",
			  guard->path, fault_texts[fault]);
	else
		log_error("%s: %s, so its I/O fails; until its bdev is deleted, the data can be "
			  "copied from /proc/%d/fd/%d",
			  guard->path, fault_texts[fault], getpid(), guard->fd);
}

static void report_reach(struct file_guard *guard)
{
	bdev_report_reach(&container_of(guard, struct file_disk, guard)->bdev);
}

bool file_guard_passes(struct file_guard *guard)
{
	uintptr_t seen = guard->state;

	/* If the exchange fails, another thread found the fault or a resize came in between. */
	while (seen && !(seen & FAULT_MASK)) {
		enum file_fault fault = examine(guard, page_of(seen));

		if (!fault)
			return true;
		if (atomic_compare_exchange_strong(&guard->state, &seen, seen | fault)) {
			report(guard, fault);
			report_reach(guard);
			return false;
		}
	}
	return !seen;
}

bool file_guard_passed_recently(struct file_guard *guard)
{
	if (!guard->path)
		return true;

	uint64_t now = clock_now();

	if (likely(now < guard->next_check))
		return !(guard->state & FAULT_MASK);

	bool passes = file_guard_passes(guard);

	guard->next_check = now + CHECK_INTERVAL;
	return passes;
}

const char *file_guard_failure(const struct file_guard *guard)
{
	return fault_texts[guard->state & FAULT_MASK];
}

enum file_fault file_guard_find_fault(struct file_guard *guard)
{
	file_guard_passes(guard);
	return guard->state & FAULT_MASK;
}

void file_guard_inherit_fault(struct file_guard *guard, enum file_fault fault)
{
	if (guard->state)
		guard->state = (guard->state & ~FAULT_MASK) | fault;
}

int file_guard_resize(struct file_guard *guard, uint64_t size, struct error *error)
{
	if (!guard->path)
		return 0;

	/* The new mark comes first, so that no truncation is missed between the two marks. */
	uint32_t *page = mark_last_page(guard, size, error);

	if (!page)
		return error->code;

	enum file_fault fault = examine(guard, page_of(guard->state)) ?: guard->state & FAULT_MASK;

	if (fault && (fault != FILE_TRUNCATED || size >= guard->size)) {
		munmap(page, 1);
		file_guard_passes(guard);
		return error_set(error, -ESTALE,
				 "%s: %s, so it no longer holds what hosts wrote; delete its bdev, "
				 "and create it again to export what is there now",
				 guard->path, fault_texts[fault]);
	}
	guard->size = size;
	munmap(page_of(atomic_exchange(&guard->state, (uintptr_t)page)), 1);
	report_reach(guard);
	return 0;
}

/* The guard has its `path`, unless that could not be made of this one. */
static int start(struct file_guard *guard, int fd, const char *path, uint64_t size,
		 struct error *error)
{
	struct statx file;

	if (!guard->path || statx(fd, "", AT_EMPTY_PATH, STATX_INO, &file) < 0)
		return error_set(error, -errno, "%s: cannot resolve the path: %m", path);
	guard->fd = fd;
	guard->size = size;
	guard->device = makedev(file.stx_dev_major, file.stx_dev_minor);
	guard->inode = file.stx_ino;
	guard->mark = arc4random() | 1; /* a hole must not match */
	guard->state = (uintptr_t)mark_last_page(guard, size, error);
	return guard->state ? 0 : error->code;
}

int file_guard_start(struct file_guard *guard, int fd, const char *path, uint64_t size,
		     struct error *error)
{
	guard->path = realpath(path, NULL);
	return start(guard, fd, path, size, error);
}

int file_guard_start_resolved(struct file_guard *guard, int fd, const char *path, uint64_t size,
			      struct error *error)
{
	guard->path = strdup(path);
	return start(guard, fd, path, size, error);
}

void file_guard_stop(struct file_guard *guard)
{
	if (guard->state)
		munmap(page_of(guard->state), 1);
	free(guard->path);
}
