/* SPDX-License-Identifier: BSD-3-Clause */
/* Notices that an open regular file has been deleted, replaced or truncated. */
#pragma once

#include "nvme/support/error.h"

#include <stdatomic.h>
#include <sys/types.h>

/* An upgrade hands these values over. */
enum file_fault {
	FILE_INTACT = 0,
	FILE_DELETED = 1,
	FILE_REPLACED = 2,
	FILE_TRUNCATED = 3,
	FILE_LAST_FAULT = FILE_TRUNCATED
};

/* All zeros for a block device, for which every check passes. */
struct file_guard {
	_Atomic uintptr_t state; /* the marked page's address, with any fault in its low bits */
	_Atomic uint64_t size;
	_Atomic uint64_t next_check;
	uint32_t mark;
	int fd;
	dev_t device;
	ino_t inode;
	char *path; /* with links resolved */
};

/* `size` is how much of the file holds blocks. It may block. */
int file_guard_start(struct file_guard *guard, int fd, const char *path, uint64_t size,
		     struct error *error);
/* The same, for the `path` of an earlier guard, which may lead elsewhere or nowhere by now. */
int file_guard_start_resolved(struct file_guard *guard, int fd, const char *path, uint64_t size,
			      struct error *error);
void file_guard_stop(struct file_guard *guard);

/* Checks now, with three system calls, on any thread. The first failure is logged and is final. */
bool file_guard_passes(struct file_guard *guard);

/* The same, but it reuses the result of a recent check. */
bool file_guard_passed_recently(struct file_guard *guard);

/* The fault found so far, as words to follow the file's name; or NULL. It checks nothing. */
const char *file_guard_failure(const struct file_guard *guard);

/* For an upgrade: the old daemon checks a last time, and its successor keeps what that found. */
enum file_fault file_guard_find_fault(struct file_guard *guard);
void file_guard_inherit_fault(struct file_guard *guard, enum file_fault fault);

/* Takes a new size. Shrinking clears a truncation fault. It may block; one thread at a time. */
int file_guard_resize(struct file_guard *guard, uint64_t size, struct error *error);
