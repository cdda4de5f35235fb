/* SPDX-License-Identifier: BSD-3-Clause */
/* Devices without data that stand in for others. No method creates them, so kinds.c omits them. */
#pragma once

#include "nvme/bdev/core/kind.h"

extern const struct bdev_kind bdev_placeholder_kind;

/*
 * Stands in for a missing device of that kind, so that hosts keep their disk. It has the name,
 * geometry, UUID and access in `options`, and fails all I/O as ANA inaccessible. `nguid` (16 bytes)
 * and `eui64` (8) may be NULL.
 */
struct bdev *bdev_open_placeholder(const struct bdev_kind *missing,
				   const struct bdev_options *options, const uint8_t *nguid,
				   const uint8_t *eui64, struct error *error);

/*
 * Stands in for a device in a dry run, which opens nothing. It can be exported in just the ways
 * that one of `kind` can. `product_name` must outlast it.
 */
struct bdev *bdev_open_stand_in(const struct bdev_kind *kind, const char *product_name,
				const struct bdev_options *options, struct error *error);
