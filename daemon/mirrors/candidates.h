/* SPDX-License-Identifier: BSD-3-Clause */
/* The devices that a call is about to give to a mirror, while a thread works on them. */
#pragma once

#include "daemon/state/mirror_records.h"
#include "nvme/bdev/volume/volume.h"

/* Starts zeroed, but for `service`. */
struct candidates {
	struct rpc_service *service;
	struct bdev *devices[MIRROR_MAX_MEMBERS];
	unsigned count;
	struct bdev_stack hold;
	struct volume_store *stores[MIRROR_MAX_MEMBERS]; /* that were open on them */
	uuid_t store_uuids[MIRROR_MAX_MEMBERS];
};

/*
 * copy_target_check() with SPDK's codes. With `overwrites`, a volume store that nobody uses is no
 * obstacle: it was opened unasked, with its device.
 */
int candidate_check(struct rpc_service *service, struct bdev *device, uint64_t size,
		    uint32_t block_size, bool overwrites, struct error *error);

/* Claims them, and takes such stores away. `name` is the mirror's, and must last. */
void candidates_hold(struct candidates *candidates, const char *name);

/* On the thread, first of all. */
void candidates_close_stores(struct candidates *candidates);

void candidates_release(struct candidates *candidates);
