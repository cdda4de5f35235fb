/* SPDX-License-Identifier: BSD-3-Clause */
/* An open file or block device. */
#pragma once

#include "nvme/bdev/core/backend.h"
#include "nvme/bdev/file/guard.h"
#include "nvme/bdev/file/probe.h"

#include <stdatomic.h>

/* What all workers know of a file's syncs: see sync.c. */
struct file_syncs {
	atomic_int error;     /* the errno of the first that failed */
	atomic_uint failures; /* how many have */
	_Atomic uint64_t pending;
	_Atomic uint64_t waiters; /* a bit for each thread */
};

struct file_disk {
	struct bdev bdev;
	struct file_queue *queues;	/* by thread: see queue.h */
	struct file_ring *polled_rings; /* by thread */
	unsigned polled_ring_count;
	int fd;
	uint32_t sector_size;	 /* a block device's logical block; 0 for a regular file */
	bool buffered;		 /* not O_DIRECT */
	bool is_in_memory;	 /* on tmpfs, which like a RAM disk waits only for swap */
	bool may_block;		 /* it lacks non-blocking I/O, as FUSE, NFS and ZFS do */
	bool has_foreign_errors; /* a server chooses the errno, as on FUSE */
	bool is_polled;		 /* a block device with poll queues, and direct I/O */
	bool forbids_fallocate;	 /* so that the file never gets holes */
	atomic_bool cannot_punch_hole;
	atomic_bool cannot_zero_range;
	atomic_uint inode_lockers; /* steps under way that may keep the inode locked for long */
	struct file_guard guard;
	struct file_probe probe;
	struct file_syncs syncs;
};

static inline struct file_disk *file_disk_of(const struct bdev *bdev)
{
	return container_of(bdev, struct file_disk, bdev);
}
