/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How a set's stores pass to a successor, in the steps of core/upgrade_ops.h.
 *
 * The successor cannot read the device yet. So the old daemon encodes a checkpoint into one file in
 * memory, and copies each journal block that it writes from then on into another. The successor
 * loads the first and follows the second, and in the pause has only the last few blocks to apply.
 */
#pragma once

#include "nvme/bdev/core/upgrade_ops.h"

int volume_stores_describe(struct bdev_set *set, struct parcel *parcel, struct error *error);

/* Those of one level, after all above them. Repeat it for as long as it returns -EAGAIN. */
int volume_stores_pause(struct bdev_set *set, unsigned level, struct error *error);
void volume_stores_save(struct bdev_set *set, struct parcel *parcel);

/* After the devices, to resume as well as to serve. */
void volume_stores_go_on(struct bdev_set *set);
void volume_stores_clean_up(struct bdev_set *set);

/* Those of one level, before its devices are adopted. It claims their bases. */
int volume_stores_adopt(struct bdev_set *set, struct parcel_node *described, unsigned level,
			struct error *error);

/* After the devices. */
int volume_stores_load(struct bdev_set *set, struct parcel_node *saved, struct error *error);
