/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include "nvme/bdev/volume/format.h"

/* Writes the superblocks of a store that has no volumes. */
int device_format(struct bdev_set *set, struct bdev *base, const struct disk_superblock *super,
		  const struct volume_store_options *options, struct error *error);

/* Removes the store, and whatever of its volumes' data might pass for a signature. */
int device_erase(struct bdev_set *set, struct bdev *base, struct error *error);
