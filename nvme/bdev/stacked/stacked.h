/* SPDX-License-Identifier: BSD-3-Clause */
/* The kinds that only move blocks to other places on their bases. */
#pragma once

#include "nvme/bdev/core/kind.h"

extern const struct bdev_kind bdev_split_kind, bdev_raid_kind;

/* Adds what bdev_raid_get_bdevs says of a RAID bdev, but for its name. */
void bdev_raid_report(const struct bdev *bdev, json_object *object);

/* The same for a placeholder, from the parameters that would create the device. */
void bdev_raid_report_pending(const struct bdev *bdev, const json_object *params,
			      json_object *object);
