/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Gives a fused pair its blocks to itself, on all workers, without a lock.
 *
 * The first worker is the arbiter. It grants claims that overlap in the order in which they came,
 * and shows each granted one in a small table, with GATE_RANGE_LOCK closed. A write drain then
 * waits for the writes to those blocks that were in a backend before their worker could see that.
 *
 * While the gate is closed, a write looks through the table. If its blocks are not there it goes
 * ahead, having written nothing that is shared. Otherwise it queues at the arbiter, among the
 * claims, so a stream of pairs cannot starve it. The arbiter sends it home before it grants the
 * next claim on those blocks: mailboxes keep order, so that claim's drain finds it in the
 * backend.
 */
#pragma once

#include "nvme/target/internal.h"

/*
 * Claims the blocks of a checked Write, of fewer than 256 blocks. `granted` and `released` run
 * later, on this worker. The namespace is held until `released`; the queue is the caller's to hold.
 * Returns false if there is no memory for the namespace's table.
 */
bool range_lock_acquire(struct target_request *write, request_step_t *granted);
void range_lock_release(struct target_request *write, request_step_t *released);

/* For a checked command that modifies data. If it has to wait, it is executed again later. */
bool range_lock_blocks(struct target_request *write);
