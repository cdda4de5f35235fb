/* SPDX-License-Identifier: BSD-3-Clause */
/* The kinds that need no storage: a RAM disk, and a null device. */
#pragma once

#include "nvme/bdev/core/kind.h"

extern const struct bdev_kind bdev_ram_kind, bdev_null_kind;

struct bdev *bdev_open_ram(struct bdev_set *set, const struct bdev_options *options,
			   struct error *error);
struct bdev *bdev_open_null(struct bdev_set *set, const struct bdev_options *options,
			    struct error *error);
