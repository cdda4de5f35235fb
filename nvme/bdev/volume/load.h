/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads a store from its device, and writes nothing. */
#pragma once

#include "nvme/bdev/volume/store.h"

struct load_report {
	struct superblock_choice choice;
	uint64_t journal_blocks, lost_writes;
	bool was_synced;
};

/* The store is not served yet. Fails as volume_store_open() does, without naming the device. */
struct volume_store *store_load(struct bdev_set *set, struct bdev *base, struct load_report *report,
				struct error *error);

/* The device's first two metadata blocks into its buffer, with zeros for what it is too small for.
 */
int load_superblocks(const struct base_device *device, struct error *error);
