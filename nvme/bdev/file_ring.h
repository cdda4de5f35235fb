/* SPDX-License-Identifier: BSD-3-Clause */
/* I/O to files and block devices, on one io_uring for each thread. */
#pragma once

#include "nvme/bdev/core/backend.h"
#include "nvme/bdev/file_guard.h"

#include <stdatomic.h>

struct file_disk {
	struct bdev bdev;
	int fd;
	bool buffered; /* not O_DIRECT */
	/* The kernel reports lost writes once and then syncs happily, so we must remember. */
	atomic_int sync_error;	     /* the first one's errno */
	_Atomic uint64_t sync_edges; /* if buffered: starts and ends, so odd during a sync */
	atomic_bool cannot_punch_hole;
	atomic_bool cannot_zero_range;
	struct file_guard guard;
};

/* Returns 0 or a negative errno. Completions signal `wake_fd`. */
int file_ring_create(struct file_ring **ring, int wake_fd);

/* Waits for what the kernel still has, without calling `done`. Takes NULL. */
void file_ring_destroy(struct file_ring *ring);

void file_ring_submit(struct bdev_thread *thread, struct bdev_io *io);
