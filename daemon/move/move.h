/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Moves a namespace to another bdev of this daemon. All for the control thread.
 *
 *   copy          the copy of a live namespace, which a subsystem's move uses too
 *   inherited     its mirror, across an upgrade
 *   move          the steps, each stored before what depends on it is done
 *   record        what is stored
 *   identifiers   keeps the source from serving under the namespace's identity again
 *   eraser        takes the data off a destination that was given up
 *   methods       RPC, and what is refused
 */
#pragma once

#include "daemon/move/copy.h"
#include "daemon/move/eraser.h"
#include "daemon/move/record.h"
#include "nvme/bdev/core/stack.h"

struct move {
	struct list in_all;
	struct state *state;
	struct move_record record;
	struct ns_copy *copy; /* NULL unless it is running */
	struct error delay;   /* why it cannot go on now, if the code is not 0 */

	bool is_busy;	  /* a step is under way, and will go on by itself */
	bool is_unstored; /* `record` may not be durable */
	bool is_syncing, is_erasing;
	bool is_flushed; /* and so ready to switch */
	struct error flush_failure;
	uint64_t next_attempt;
	uint64_t stopping_since; /* while the copy is being stopped; otherwise 0 */
	struct target_store_sync sync;
	struct eraser eraser;

	struct bdev *held;
	struct bdev_stack hold;
};

extern const struct rpc_method rpc_ns_move_methods[];

/* Linked by `in_all`, oldest first. */
struct list *moves_all(void);

/* Claims a free device between the steps of a move, through a zeroed `stack`. */
void move_hold_device(struct bdev_stack *stack, struct bdev **bdev);

/* For a move whose record is durable, and whose destination has been checked. NULL on failure. */
struct move *move_start(struct state *state, const struct move_record *record, struct error *error);

/* For one at MOVE_COPYING. `failure` is NULL for a cancellation. */
void move_give_up(struct move *move, const struct error *failure);

/* A successor checks that it can read the records before it takes over. */
int moves_check_records(const struct state *state, struct error *error);

/* Goes on with the stored moves, once the namespaces exist and before hosts are served. */
int moves_restore(struct state *state, bool is_successor, struct error *error);

/* For an upgrade or a stop: while they are held, moves begin no new step. */
void moves_hold(struct state *state, bool is_held);

/* Fails with -EBUSY if the store lacks a move's last step. */
int moves_check_are_stored(struct error *error);

/* Ends the I/O of moves that are held, and of all copies. It runs the loop meanwhile. */
int moves_pause(uint64_t deadline, struct error *error);

/* When hosts' I/O has ended, and the workers still run. It runs the loop. */
void moves_close(struct state *state);

/* For users: its stage or "waiting", and how much of that stage's copying or erasing is done. */
const char *move_state_name(const struct move *move);
uint64_t move_bytes_done(struct move *move);
