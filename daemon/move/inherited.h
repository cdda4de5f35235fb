/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The mirror of a copy is in no set, so it does not pass to a successor with the devices. Opening
 * its record would work, but as after a kill: whatever hosts wrote lately would be copied again.
 */
#pragma once

#include "nvme/bdev/mirror/mirror.h"
#include "nvme/parcel/parcel.h"

/* In the old daemon, for a mirror that is paused. */
int inherited_mirror_save(struct mirror *mirror, struct parcel *parcel, struct error *error);

/* In the successor, in this order. The last comes before hosts can write around a mirror. */
int inherited_mirrors_load(struct bdev_set *set, struct parcel_node *saved, struct error *error);
struct mirror *inherited_mirror_take(const struct mirror_options *options); /* may be NULL */
void inherited_mirrors_drop(void);
