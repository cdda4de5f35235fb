/* SPDX-License-Identifier: BSD-3-Clause */
/* Mirrors as SPDK's raid1. The kind's `open` only makes a dry run: the daemon makes real ones. */
#pragma once

#include "nvme/bdev/mirror/mirror.h"

#define MIRROR_MIN_MEMBERS 2 /* with fewer it is degraded */

extern const struct bdev_kind bdev_mirror_kind;

/* What the parameters of bdev_raid_create say, but for the members. */
struct mirror_options mirror_options_of(const struct bdev_options *options);

/* The member's device or, while it is missing, the one in the set that has its UUID; or NULL. */
struct bdev *mirror_member_device(struct bdev_set *set, const struct mirror_member_info *member);

struct mirror_work {
	const char *kind;     /* "rebuild" or "scrub"; NULL if there is none */
	const char *target;   /* the first member that is being filled, or NULL */
	uint64_t done, total; /* in bytes */
};

struct mirror_work mirror_work_of(const struct bdev *bdev, const struct mirror_info *info);

/* Whether it lacks a current copy that it should have. */
bool mirror_is_degraded(const struct mirror_info *info);

/* Adds what bdev_raid_get_bdevs says of a mirror, but for its name. */
void mirror_report(const struct bdev *bdev, json_object *object);
