/* SPDX-License-Identifier: BSD-3-Clause */
/* Zeroes the start of a bdev, and flushes it, on a worker. For the control thread. */
#pragma once

#include "daemon/server.h"

/* The owner keeps this, and the bdev claimed, until `done`. */
struct eraser {
	/* Runs once for each start. `status` is 0 after an interruption too. */
	void (*done)(struct eraser *eraser, nvme_status_t status);
	_Atomic uint64_t erased; /* blocks; a start goes on from here */
	bool is_complete;
	atomic_bool is_interrupted; /* the owner may set it */

	struct bdev *bdev;
	uint64_t block_count;
	struct bdev_thread *thread;
	struct mailbox *home;
	struct message message;
	struct bdev_io io;
};

void eraser_start(struct eraser *eraser, struct server *server, struct bdev *bdev,
		  uint64_t block_count);
