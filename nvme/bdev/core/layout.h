/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * For kinds that `lies_on_bdevs`. They keep no metadata: their parameters say how their blocks lie
 * on their bases, and that layout and the bases' UUIDs are their identity.
 */
#pragma once

#include "nvme/bdev/core/stack.h"

/* For `check`: makes the kind's name and the device's its `source`, by which it is recorded. */
void bdev_layout_set_source(struct bdev_options *options, const struct bdev_kind *kind);

/* The names in a `source_param`, which is a text or an array of them. */
size_t bdev_base_name_count(json_object *names);
const char *bdev_base_name_at(json_object *names, size_t index);

/* bdev_stack_init() for the devices with those names. */
int bdev_layout_init_stack(struct bdev_stack *stack, struct bdev_set *set, json_object *names,
			   struct error *error);

/*
 * bdev_init() and bdev_stack_adopt(), for a device that can do what all of the bases can. `layout`
 * must differ wherever the same bases would show other data, and never change from release to
 * release. The caller sets `source`.
 */
int bdev_layout_init_device(struct bdev *bdev, struct bdev_stack *stack,
			    const struct bdev_kind *kind, const struct bdev_options *options,
			    const char *layout, struct error *error);
