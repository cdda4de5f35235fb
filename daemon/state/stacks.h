/* SPDX-License-Identifier: BSD-3-Clause */
/* What the daemon checks and records for devices that lie on other bdevs. `state` may be NULL. */
#pragma once

#include "daemon/state/state.h"

/*
 * A copy of a create call's parameters, in which each base goes by its own name. NULL unless all
 * of them are there, and free for this call.
 */
json_object *stacks_resolve_bases(struct rpc_service *service, const struct bdev_kind *kind,
				  json_object *params, struct error *error);

/* By UUID, the devices that have part of a moving namespace's data: the move's id. */
#define MOVE_DESTINATIONS "move_destinations"

/* Fails with -EBUSY for one of those, which is claimed only while it is being written. */
int stacks_check_is_no_destination(const struct state *state, const struct bdev *bdev,
				   struct error *error);

/* The same, and also if a pending device will lie on this one when it is back. */
int stacks_check_base_is_free(const struct state *state, const struct bdev *bdev,
			      struct error *error);

/*
 * A set that SPDK made with a superblock has its data at an offset, so a new set must not take its
 * members. In one that has served here, those blocks are hosts' data. The last two block.
 */
bool stacks_is_new_raid(const struct state *state, json_object *params, const struct bdev *bdev);
int stacks_check_member(struct bdev_set *set, struct bdev *member, struct error *error);
int stacks_check_members(const struct bdev_stack *stack, struct error *error);

/*
 * An encrypted device has no header, so a check value of its key is recorded by its base, and
 * outlasts the device. The first refuses a key that differs, unless `params` say that it is new.
 * Both do nothing for other kinds.
 */
int key_checks_verify(const struct state *state, const struct bdev *bdev, const json_object *params,
		      struct error *error);
void key_checks_remember(struct state *state, const struct bdev *bdev);

/* For a base that starts as a copy of another, and for one whose data is gone. */
void key_checks_inherit(struct state *state, const struct bdev *original, const struct bdev *copy);
void key_checks_forget(struct state *state, const struct bdev *base);
