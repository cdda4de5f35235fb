/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Changes a live namespace's device, with no pause. On a detour, what changes data goes to a
 * mirror of the namespace's device, the source, and of a destination. Reads stay with the source.
 *
 *   open, enter           then wait until no I/O is direct, and only then start the copy
 *   swap, and store that  as often as it takes; the I/O still goes through the mirror
 *   leave                 I/O goes straight to the namespace's device again
 *   close                 once no I/O is on the detour
 *
 * From the first swap until it is left, a restart may find either device to be the namespace. So a
 * write that the destination has missed is held until then. All of this is for the control thread.
 */
#pragma once

#include "nvme/target/core/namespace.h"

struct target_detour;

struct target_detour_options {
	const struct target_namespace *namespace;
	struct bdev *mirror, *destination;
	/* On any thread. It must be false before a write that missed the destination completes. */
	bool (*is_in_step)(const struct bdev *mirror);
};

/* Claims the destination. */
struct target_detour *target_detour_open(const struct target_detour_options *options,
					 struct error *error);

/* The mirror must take I/O from now on. */
void target_detour_enter(struct target_detour *detour);

/* The namespace and the detour exchange their devices. Identifiers, size and limits stay. */
void target_detour_swap(struct target_detour *detour);

/* Held writes end at the next count: with an error, if the destination is the namespace now. */
void target_detour_leave(struct target_detour *detour);

/*
 * Visits the workers, and counts the namespace's I/O that is in a backend. Neither number rises
 * again, `direct` after the detour was entered, or `detoured` after it was left. One at a time.
 */
typedef void target_detour_counted_t(void *context, unsigned direct, unsigned detoured);
void target_detour_count(struct target_detour *detour, target_detour_counted_t *done,
			 void *context);

/* Once it has been left and has no I/O, or the workers have stopped. Unclaims its device. */
void target_detour_close(struct target_detour *detour);
