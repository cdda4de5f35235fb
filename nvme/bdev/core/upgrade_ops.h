/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How a kind's devices pass to a successor in a live upgrade.
 *
 *              old daemon               successor
 *   PREPARE    describe, under I/O  ->  adopt
 *   PAUSE      pause, save          ->  load
 *   COMMIT     exits, closing none  ->  serve, clean_up
 *   or ABORT   resume, clean_up         is killed, closing none
 *
 * All run on the control thread, while the workers poll. `pause` and `save` take a device before
 * those that it lies on, so a paused device sends its bases no more I/O. The other steps take the
 * bases first.
 *
 * Before `serve` the successor must not write to the storage, and cannot do I/O on a base, which
 * the old daemon still drives. What it needs of the storage must come in the parcel.
 *
 * The members of `struct bdev` go along by themselves. A kind writes only its own.
 */
#pragma once

#include "nvme/bdev/core/kind.h"
#include "nvme/parcel/members.h"

/* Only `name` and `adopt` are required. A failure of any step abandons the upgrade. */
struct bdev_upgrade_ops {
	const char *name; /* by which the successor finds the kind; it never changes */

	/* Writes what is fixed, and changes nothing. It may refuse, with the cause. */
	int (*describe)(struct bdev *bdev, struct parcel *parcel, struct error *error);
	/*
	 * The hosts' I/O has ended. This ends the kind's own, and starts no more. It must not
	 * block: while it returns -EAGAIN, with what it waits for, the control loop runs and it is
	 * repeated.
	 */
	int (*pause)(struct bdev *bdev, struct error *error);
	/* Writes what may have changed since `describe`. Hosts are waiting. */
	void (*save)(struct bdev *bdev, struct parcel *parcel);
	/* Undoes `pause`. It is also called if that has not finished, or not begun. */
	void (*resume)(struct bdev *bdev);

	/*
	 * Makes the device, whose bases are in the set already. `original` has the plain members of
	 * the old daemon's device, and a `source` that lasts only for this call.
	 */
	struct bdev *(*adopt)(struct bdev_set *set, const struct bdev *original,
			      struct parcel_node *described, struct error *error);
	int (*load)(struct bdev *bdev, struct parcel_node *saved, struct error *error);
	/* The storage is this daemon's now. Hosts' I/O follows at once. */
	void (*serve)(struct bdev *bdev);

	/* In whichever daemon is left, once the other has gone: frees what that left in the kernel.
	 */
	void (*clean_up)(struct bdev *bdev);
};

/*
 * `describe` and `adopt` for a kind that has no state but its parameters, and whose `open` neither
 * does I/O nor takes a lock: the successor opens the device again.
 */
#define BDEV_UPGRADE_BY_REOPENING(kind_name)                                                       \
	&(const struct bdev_upgrade_ops)                                                           \
	{                                                                                          \
		kind_name, .describe = bdev_describe_for_reopening, .adopt = bdev_reopen           \
	}
int bdev_describe_for_reopening(struct bdev *bdev, struct parcel *parcel, struct error *error);
struct bdev *bdev_reopen(struct bdev_set *set, const struct bdev *original,
			 struct parcel_node *described, struct error *error);

/* For `adopt`: as bdev_init() and bdev_alloc(), for a copy of `original` but for its `source`. */
void bdev_init_like(struct bdev *bdev, const struct bdev *original);
void *bdev_alloc_like(size_t size, const struct bdev *original, struct error *error);

/* The plain members of a device. Reading refuses a name or geometry that bdev_init() would. */
void bdev_put_members(struct parcel *parcel, const struct bdev *bdev);
int bdev_get_members(struct parcel_node *node, struct bdev *bdev, struct error *error);
