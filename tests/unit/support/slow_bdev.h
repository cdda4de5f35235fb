/* SPDX-License-Identifier: BSD-3-Clause */
/* A device with a write cache whose I/O waits until the test lets it reach a RAM disk. */
#pragma once

#include "nvme/bdev/core/kind.h"

struct slow_bdev {
	struct bdev bdev;
	struct bdev_kind kind;
	struct bdev *ram;
	struct bdev_thread *thread;
	struct list waiting;
	unsigned waiting_count;
};

/* Takes over `ram`. Close the result with bdev_close(), or add it to a set. */
struct slow_bdev *slow_bdev_wrap(struct bdev *ram);

/* The I/O that has waited longest. There must be one. */
struct bdev_io *slow_bdev_oldest(struct slow_bdev *slow);

/* Carries out the oldest I/O, or fails it with a non-zero `status`. */
void slow_bdev_finish(struct slow_bdev *slow, nvme_status_t status);
