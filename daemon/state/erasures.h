/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A format or sanitize leaves a drive's identifiers as they were, and an identifier promises the
 * same data. So the state gives each namespace that is about to be erased a random UUID. From then
 * on the namespace opens with that, in any slot, and counts as other storage (see identity.h).
 *
 * `storage_id` is the one that the driver gives the namespace.
 */
#pragma once

#include "daemon/state/store.h"
#include "nvme/bdev/core/bdev.h"

/* Adds what erasures_undo() needs to the object `undo`. Sync the store before erasing. */
void erasures_note(struct store *store, const char *storage_id, uint32_t nsid, json_object *undo);

/* For a namespace that the erasure has not touched. Does nothing if `undo` lacks it. */
void erasures_undo(struct store *store, const char *storage_id, uint32_t nsid, json_object *undo);

/* For a device that has just been opened. Does nothing unless it has ever been erased. */
void erasures_apply(const struct store *store, struct bdev *bdev);

/* Whether a recorded `storage` is this device as it was before an erasure. */
bool erasures_came_after(const char *storage, const struct bdev *bdev);
