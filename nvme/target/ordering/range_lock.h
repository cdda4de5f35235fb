/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Gives a fused pair its blocks to itself, on all workers, without a mutex.
 *
 * The first worker is the arbiter. It grants locks that overlap in the order in which they were
 * asked for, and publishes each granted one in a small table. A write drain then waits for the
 * writes to those blocks that were in a backend before their worker could see the table.
 *
 * While a namespace has locks, a write looks through the table. If its blocks are not there it goes
 * ahead, having written nothing that is shared. Otherwise it queues at the arbiter among those that
 * want a lock, so a stream of pairs cannot starve it. The arbiter sends it back to its worker
 * before it grants the next lock on those blocks. Mailboxes keep order, so that lock's drain finds
 * the write in the backend.
 */
#pragma once

#include "nvme/target/core/wait.h"

struct target_request;

/*
 * Locks the blocks of a checked Write, of fewer than 256 blocks. `granted` and `released` run
 * later, on this worker. The namespace is held until `released`; the queue is the caller's to hold.
 * Returns false if there is no memory for the namespace's table.
 */
bool range_lock_acquire(struct target_request *write, request_resume_t *granted);
void range_lock_release(struct target_request *write, request_resume_t *released);

/* For a checked command that modifies data. Returns whether it now waits for `resume`. */
bool range_lock_blocks(struct target_request *write, request_resume_t *resume);
