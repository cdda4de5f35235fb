/* SPDX-License-Identifier: BSD-3-Clause */
/* A bdev_set whose threads the test plays itself, on a clock that it moves itself. */
#pragma once

#include "nvme/bdev/core/bdev.h"

#define BDEV_RIG_THREADS 2
#define BDEV_RIG_REGION_SIZE (8 * MIB)

struct bdev_rig {
	struct bdev_set *set;
	struct bdev_thread *thread; /* the first */
	uint8_t *region;
	uint64_t now;
	struct error error;
};

struct rig_io {
	struct bdev_io io;
	unsigned completions;
};

/* cmocka fixtures; the state is a struct bdev_rig. */
int bdev_rig_setup(void **state);
int bdev_rig_teardown(void **state);

/* Asserts that `bdev` opened, and adds it to the set. */
struct bdev *bdev_rig_add(struct bdev_rig *rig, struct bdev *bdev);

/* Without a buffer in `io`, it uses the start of the region. */
void bdev_rig_submit(struct bdev_rig *rig, struct bdev *bdev, struct rig_io *tracked,
		     struct bdev_io io);

/* Polls as a worker does, sleeping when it may, so a lost wake-up fails the test. */
nvme_status_t bdev_rig_wait(struct bdev_rig *rig, const struct rig_io *tracked);

nvme_status_t bdev_rig_run(struct bdev_rig *rig, struct bdev *bdev, struct bdev_io io);

/* A pattern in which no two blocks, and no two seeds, are alike. */
void pattern_fill(void *buffer, size_t size, uint64_t seed);

/* These assert success. Seed 0 stands for zeros. */
void bdev_rig_write(struct bdev_rig *rig, struct bdev *bdev, uint64_t first, uint64_t count,
		    uint64_t seed);
void bdev_rig_expect(struct bdev_rig *rig, struct bdev *bdev, uint64_t first, uint64_t count,
		     uint64_t seed);

/* Asserts that `io` clears its range and spares the block on either side. */
void bdev_rig_check_zeroing(struct bdev_rig *rig, struct bdev *bdev, struct bdev_io io);

/* Asserts that `text` is part of the rig's error, and that its code is `code`. */
void bdev_rig_expect_error(const struct bdev_rig *rig, int code, const char *text);
