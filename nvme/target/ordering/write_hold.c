/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeps a write from a dead queue from landing on top of a newer one.
 *
 * A host that loses a queue sends its writes again on another, and then goes on to write other data
 * to the same blocks, while the first attempts may still be in a slow backend. So a queue that is
 * ending puts a hold on its host, until the queue has stopped and its last write has ended. During
 * a hold, all of that host's writes to the subsystem wait. Reads and other hosts never do.
 *
 * The control thread begins the hold when it ends a queue. The queue's worker begins it when the
 * connection is lost with writes in a backend.
 *
 * stale_controller.c holds the writes of single controllers, which wait here too.
 */
#include "nvme/target/ordering/write_hold.h"

#include "nvme/target/core/target.h"
#include "nvme/target/core/wait.h"
#include "nvme/target/ordering/stale_controller.h"

enum hold_state {
	HOLD_BEGUN = 1 << 0,
	HOLD_WRITES_ENDED = 1 << 1,
};

static const struct wait_reason write_hold = {
	.description = "a write is waiting for those of an older connection of its host",
	.cancel = request_resume,
};

bool write_hold_applies(const struct target_queue *queue)
{
	if (!host_write_holds(queue->host))
		return false;
	/* In this order: a controller's own hold ends only after its queues' have begun. */
	return stale_check_holds_writes(queue) ||
	       ending_queues(atomic_load(&queue->host->write_holds));
}

void write_hold_wait(struct target_request *request, request_resume_t *resume)
{
	request_wait(request, &write_hold, &request->queue->held_writes, resume);
}

void write_hold_review(struct target_queue *queue)
{
	struct list *writes = &queue->held_writes;

	while (!list_is_empty(writes) && stale_check_fails_held_writes(queue))
		request_resume(list_first_waiting(writes), NVME_SC_TRAN_TPORT_ERROR);
	while (!list_is_empty(writes) && !write_hold_applies(queue))
		request_resume(list_first_waiting(writes), NVME_SC_SUCCESS);
}

static void recheck_on_worker(struct message *message)
{
	struct target_thread *thread = container_of(message, struct target_thread, recheck);

	/* An exchange, so that the holds read below are no older than any skipped posting. */
	atomic_exchange(&thread->recheck_is_posted, false);
	thread_review_waits(thread, write_hold_review);
}

void write_holds_recheck(struct target *target)
{
	for (unsigned i = 0; i < target->worker_count; i++) {
		struct target_thread *thread = &target->workers[i];

		if (!atomic_exchange(&thread->recheck_is_posted, true))
			mailbox_post(thread->mailbox, &thread->recheck, recheck_on_worker);
	}
}

static void end_hold(struct target_queue *queue)
{
	struct target *target = queue->target;

	if (ending_queues(atomic_fetch_sub(&queue->host->write_holds, 1)) == 1)
		write_holds_recheck(target);
}

void write_hold_begin(struct target_queue *queue)
{
	unsigned untouched = 0;

	if (atomic_load(&queue->hold_state) != untouched)
		return;
	/* Count first: the worker may end the hold as soon as the state says that it has begun. */
	atomic_fetch_add(&queue->host->write_holds, 1);
	if (!atomic_compare_exchange_strong(&queue->hold_state, &untouched, HOLD_BEGUN))
		end_hold(queue);
}

void write_hold_note_writes_ended(struct target_queue *queue)
{
	if (atomic_fetch_or(&queue->hold_state, HOLD_WRITES_ENDED) == HOLD_BEGUN)
		end_hold(queue);
}

bool write_hold_writes_have_ended(const struct target_queue *queue)
{
	return atomic_load(&queue->hold_state) & HOLD_WRITES_ENDED;
}
