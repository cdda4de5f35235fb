/* SPDX-License-Identifier: BSD-3-Clause */
/* The steps of core/upgrade_ops.h, for all of a set's devices. Errors name the device. */
#pragma once

#include "nvme/bdev/core/bdev.h"
#include "nvme/parcel/parcel.h"

int bdev_set_describe(struct bdev_set *set, struct parcel *parcel, struct error *error);

/* Repeat it for as long as it returns -EAGAIN. */
int bdev_set_pause(struct bdev_set *set, struct error *error);
void bdev_set_save(struct bdev_set *set, struct parcel *parcel);
void bdev_set_resume(struct bdev_set *set);

/* For an empty set. After a failure, exit without closing it. */
int bdev_set_adopt(struct bdev_set *set, struct parcel_node *described, struct error *error);
int bdev_set_load(struct bdev_set *set, struct parcel_node *saved, struct error *error);
void bdev_set_serve(struct bdev_set *set);

/* In whichever daemon is left, once the other has gone. */
void bdev_set_clean_up(struct bdev_set *set);
