/* SPDX-License-Identifier: BSD-3-Clause */
/* What bdev_raid_delete does to a mirror between the end of hosts' I/O and its closing. */
#pragma once

#include "daemon/rpc/background.h"
#include "nvme/bdev/mirror/mirror.h"
#include "nvme/bdev/volume/volume.h"

/* The first member of the call's state. */
struct mirror_deletion {
	struct rpc_call *call;
	struct mirror *mirror;
	struct volume_store *store; /* on the mirror, which this closes; or NULL */
	void (*done)(struct mirror_deletion *deletion);

	struct rpc_background background;
	struct mirror_call stop;
	struct bdev *labelled[MIRROR_MAX_MEMBERS];
	struct error error; /* the mirror has stopped all the same */
};

/* The caller has set the first four members. */
void mirror_deletion_start(struct mirror_deletion *deletion);
