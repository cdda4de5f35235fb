/* SPDX-License-Identifier: BSD-3-Clause */
/* What a store keeps during an upgrade. upgrade.h has the design. */
#pragma once

#include "nvme/bdev/volume/store.h"

/* The control thread's, unless noted. */
struct store_handover {
	struct volume_store *store;
	int journal_fd; /* blocks without their padding, one after another */

	/* In the old daemon. */
	uint64_t first_sequence, first_link; /* of the copied journal */
	uint64_t checkpoint_end;	     /* the checkpoint has no change from this block on */
	bool is_pausing;
	struct message pause;
	atomic_bool is_paused; /* the home sets it */

	/* In the successor. While the follower runs, all of these and the store's maps are its own.
	 */
	bool has_follower;
	pthread_t follower;
	sem_t must_stop;
	uint64_t offset; /* of the next block in the file */
	struct error failure;
};

/* Gives the store one, and that the descriptor. */
int handover_create(struct volume_store *store, int journal_fd, struct error *error);

void handover_stop_following(struct store_handover *handover);

#define for_each_store(store, set)                                                                 \
	list_for_each(struct bdev_stack, stack, &(set)->stacks, in_set)                            \
		for (struct volume_store * (store) = volume_store_of(stack); (store);              \
		     (store) = NULL)
