/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Devices on devices. A stack is whatever has the use of base devices and makes new ones of them:
 * a RAID set, the parts of a split, a volume store. It claims its bases, learns of their loss, is
 * closed before them, and has the child I/Os of child.h.
 */
#pragma once

#include "nvme/bdev/core/backend.h"

#define BDEV_MAX_LEVEL 8 /* of stacks on stacks */
#define BDEV_MAX_BASES 255

struct bdev_children;

/* A kind embeds this in its own struct, and zeroes it. */
struct bdev_stack {
	/* The kind sets these before bdev_stack_init(). */
	const char *noun, *name; /* for messages: "bdev" and "Raid0". They must outlast it. */
	unsigned child_count;	 /* for each thread */
	size_t child_size;	 /* of a struct that starts with a bdev_child; 0 for just that */
	bool follows_base_size;	 /* its one device grows and shrinks with its one base */
	/* Optional. Closing the set calls it after the stack's devices, and before its bases. */
	int (*close)(struct bdev_stack *stack, struct error *error);

	struct bdev_set *set;
	struct bdev **bases;
	unsigned base_count;
	unsigned level;			/* one more than its highest base's */
	struct bdev_children *children; /* by thread */

	/* The control thread's. */
	struct bdev_claim claim;
	struct list devices; /* those of its own that are in the set, linked by `in_stack` */
	struct list in_set;  /* linked while it has its bases claimed */
	bool is_claiming_for_devices; /* see bdev_set_add() */
};

/*
 * Copies `bases`, which must stay open until bdev_stack_destroy(). Refuses bases that it cannot
 * pass I/O to, and one that is given twice. It claims nothing, so it may run on any thread.
 */
int bdev_stack_init(struct bdev_stack *stack, struct bdev_set *set, struct bdev *const *bases,
		    unsigned base_count, struct error *error);

/* For a stack that has no claims and no I/O, or is zeroed. On any thread. */
void bdev_stack_destroy(struct bdev_stack *stack);

/* Claims all of the bases, or fails with -EBUSY and claims none. On the control thread. */
int bdev_stack_claim(struct bdev_stack *stack, struct error *error);

/* For a stack that has claimed its bases, and gains one that is unclaimed. */
void bdev_stack_claim_base(struct bdev_stack *stack, struct bdev *base);

/* Harmless without claims. On the control thread. */
void bdev_stack_release(struct bdev_stack *stack);

/*
 * Makes a device that is in no set yet one of the stack's. It takes from the bases their write
 * cache, sharing, protection against writes, retention and `instance`, and from now on their reach.
 */
void bdev_stack_adopt(struct bdev_stack *stack, struct bdev *bdev);

/* The worst of the bases'. Unless its kind has `get_reach`, that is a device's own. */
enum bdev_reach bdev_stack_get_reach(const struct bdev_stack *stack);

/* The stack that has claimed the device, or NULL. */
struct bdev_stack *bdev_stack_above(const struct bdev *base);

/* Fails with -EBUSY, naming the user, if the device is claimed. */
int bdev_check_unclaimed(const struct bdev *bdev, struct error *error);

/* 0 for a device that is its own storage. */
static inline unsigned bdev_level(const struct bdev *bdev)
{
	return bdev->stack ? bdev->stack->level : 0;
}
