/* SPDX-License-Identifier: BSD-3-Clause */
/* I/O to files and block devices, on one io_uring for each thread. */
#pragma once

#include "nvme/bdev/core/backend.h"
#include "nvme/bdev/file/guard.h"

#include <stdatomic.h>

struct file_disk {
	struct bdev bdev;
	struct file_ring *rings; /* by thread; shared with the set's other files */
	int fd;
	bool buffered; /* not O_DIRECT */
	/* The kernel reports lost writes once, and later syncs succeed, so we must remember. */
	atomic_int sync_error;		/* the first one's errno */
	_Atomic uint64_t sync_sequence; /* if buffered: counts starts and ends; odd during a sync */
	bool forbids_fallocate;		/* so that the file never gets holes */
	atomic_bool cannot_punch_hole;
	atomic_bool cannot_zero_range;
	struct file_guard guard;
};

/* Sets `rings`. The first file in a set starts them. */
int file_ring_attach(struct file_disk *disk, struct bdev_set *set, struct error *error);

void file_ring_submit(struct bdev_thread *thread, struct bdev_io *io);
