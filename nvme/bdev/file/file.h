/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A file or block device as a bdev. It has two kinds, aio and uring, because SPDK has two sets of
 * methods for it. Both run on io_uring, and differ only in what they are called.
 */
#pragma once

#include "nvme/bdev/core/upgrade_ops.h"

struct file_disk;

extern const struct bdev_kind bdev_aio_kind, bdev_uring_kind;

/* Without a UUID in `options`, the device's comes from the machine id and the path. */
struct bdev *file_open(struct bdev_set *set, const struct bdev_kind *kind,
		       const struct bdev_options *options, struct error *error);
int file_close(struct bdev *bdev, struct error *error);

/* The new size is expected from then on, so a device that failed as its file shrank works again. */
int file_measure(struct bdev *bdev, uint64_t *block_count, struct error *error);

/* For upgrade.c. Freeing syncs nothing. */
extern const struct bdev_upgrade_ops file_aio_upgrade, file_uring_upgrade;
void file_free(struct file_disk *disk);
void file_submit_read_only(struct bdev_thread *thread, struct bdev_io *io);
