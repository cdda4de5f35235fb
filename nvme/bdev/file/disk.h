/* SPDX-License-Identifier: BSD-3-Clause */
/* An open file or block device. */
#pragma once

#include "nvme/bdev/core/backend.h"
#include "nvme/bdev/file/guard.h"
#include "nvme/bdev/file/probe.h"

#include <stdatomic.h>

struct file_disk {
	struct bdev bdev;
	struct file_queue *queues; /* by thread: see ring.c */
	int fd;
	uint32_t sector_size; /* a block device's logical block; 0 for a regular file */
	bool buffered;	      /* not O_DIRECT */
	bool is_in_memory;    /* on tmpfs, which never hangs */
	bool may_block;	      /* it lacks non-blocking I/O, as FUSE, NFS and ZFS do */
	/* The kernel reports lost writes once, and later syncs succeed, so we must remember. */
	atomic_int sync_error;		/* the first one's errno */
	_Atomic uint64_t sync_sequence; /* if buffered: counts starts and ends; odd during a sync */
	bool forbids_fallocate;		/* so that the file never gets holes */
	atomic_bool cannot_punch_hole;
	atomic_bool cannot_zero_range;
	struct file_guard guard;
	struct file_probe probe;
};

static inline struct file_disk *file_disk_of(const struct bdev *bdev)
{
	return container_of(bdev, struct file_disk, bdev);
}
