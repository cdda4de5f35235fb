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

/* What raid1, which is a kind of its own, has in common with the other levels. */

#define BDEV_RAID_KIND                                                                             \
	.name = "raid", .product_name = "Raid Volume", .create_method = "bdev_raid_create",        \
	.delete_method = "bdev_raid_delete", .create_params = bdev_raid_params,                    \
	.delete_params = bdev_raid_delete_params, .source_param = "base_bdevs",                    \
	.lies_on_bdevs = true, .replies_true = true, .bad_params_are_parse_error = true

extern const struct rpc_param bdev_raid_params[], bdev_raid_delete_params[];

bool bdev_raid_asks_for_mirror(const json_object *params);
void bdev_raid_report_uuid(json_object *object, const uint8_t uuid[16]);

/* Appends to `base_bdevs_list`. `name` and `member` may be NULL. The numbers are of blocks. */
void bdev_raid_report_member(json_object *list, const char *name, const struct bdev *member,
			     uint64_t offset, uint64_t blocks);
