/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * bdev_raid_create for raid1, up to the point where it has a device. The same call makes a new
 * mirror, and at each start opens it again. What is on record for its members tells which.
 */
#pragma once

#include "daemon/mirrors/candidates.h"
#include "daemon/rpc/background.h"

/* Gets a device that is in no set, or NULL with `error`. */
typedef void assembly_done_t(struct rpc_call *call, struct bdev *bdev, const struct error *error);

/* The first member of the call's state. */
struct assembly {
	struct rpc_call *call;
	assembly_done_t *done;
	struct rpc_background background;
	struct candidates members;
	struct member_record records[MIRROR_MAX_MEMBERS];
	struct mirror_options options;
	char record_path[PATH_MAX];
	bool is_new, has_given_uuid;
	bool overwrites[MIRROR_MAX_MEMBERS];
	struct mirror_label labels[MIRROR_MAX_MEMBERS];
	struct error refusal; /* of a new mirror, for what a member holds */
	struct mirror *mirror;
	struct error error;
};

void assembly_start(struct assembly *assembly, struct rpc_call *call,
		    const struct bdev_options *options, assembly_done_t *done);

/* Once the device is in the set, and has been started. */
void assembly_finish(struct assembly *assembly);

/* While this key of `state->decisions` names a member, the mirror is opened from that alone. */
struct assembly_key {
	char text[sizeof("mirror ") + BDEV_NAME_SIZE];
};

struct assembly_key assembly_forcing_key(const char *name);
