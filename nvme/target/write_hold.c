/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeps a write from a dead queue from landing on top of a newer one.
 *
 * A host that loses a queue sends its writes again on another, and then goes on to write other
 * data to the same blocks, while the first attempts may still be in a slow backend. So a queue that
 * is ending raises a fence on its host, and lowers it once it has stopped and its last write has
 * ended. While a host has a fence up, all its writes to that subsystem are held. That includes
 * those of the ending queue itself, which are aborted when it stops.
 *
 * The control thread raises the fence when it ends a queue; the queue's worker raises it when the
 * connection is lost with writes in a backend. Reads and other hosts never wait.
 *
 * doubt.c holds the writes of single controllers in the same lists.
 */
#include "nvme/target/stale_controller.h"

enum hold_state {
	HOLD_BEGUN = 1 << 0,
	HOLD_WRITES_ENDED = 1 << 1,
};

static struct target_request *first_held_write(struct target_queue *queue)
{
	return list_first(&queue->held_writes, struct target_request, waiting);
}

bool write_hold_concerns(const struct target_queue *queue)
{
	/* In this order: an ending controller's fences are up before its stale is forgotten. */
	return stale_check_holds_writes(queue) ||
	       atomic_load(&queue->host->write_holds) % WRITE_HOLD_ONE_CONTROLLER;
}

static void resume_queue(struct target_queue *queue)
{
	queue_take_reference(queue);
	while (!list_is_empty(&queue->held_writes) && stale_check_fails_held_writes(queue))
		request_complete_waiting(first_held_write(queue), NVME_SC_TRAN_TPORT_ERROR);
	while (!list_is_empty(&queue->held_writes) && !write_hold_applies(queue)) {
		struct target_request *request = first_held_write(queue);

		list_remove(&request->waiting);
		queue->references--;
		io_execute(request);
	}
	/* Only a queue with held writes stays listed, so an idle one may change threads. */
	list_remove(&queue->in_thread);
	if (!list_is_empty(&queue->held_writes))
		list_append(&queue->thread->queues_with_held_writes, &queue->in_thread);
	queue_drop_reference(queue);
}

static void resume_thread(struct message *message)
{
	struct target_thread *thread = container_of(message, struct target_thread, recheck);
	struct list queues;

	/* An exchange, so that the fences read below are no older than any skipped posting. */
	atomic_exchange(&thread->recheck_is_posted, false);
	list_init(&queues);
	list_move_all(&queues, &thread->queues_with_held_writes);
	while (!list_is_empty(&queues))
		resume_queue(list_first(&queues, struct target_queue, in_thread));
}

void write_holds_recheck(struct target *target)
{
	for (unsigned i = 0; i < target->worker_count; i++) {
		struct target_thread *thread = &target->workers[i];

		if (!atomic_exchange(&thread->recheck_is_posted, true))
			mailbox_post(thread->mailbox, &thread->recheck, resume_thread);
	}
}

static void lower(struct target_queue *queue)
{
	struct target *target = queue->target;

	if (atomic_fetch_sub(&queue->host->write_holds, 1) % WRITE_HOLD_ONE_CONTROLLER == 1)
		write_holds_recheck(target);
}

/* On the control thread or the queue's, any number of times. */
void write_hold_begin(struct target_queue *queue)
{
	unsigned untouched = 0;

	if (atomic_load(&queue->hold_state) != untouched)
		return;
	/* Count first: the worker may lower the fence as soon as the state says it is raised. */
	atomic_fetch_add(&queue->host->write_holds, 1);
	if (!atomic_compare_exchange_strong(&queue->hold_state, &untouched, HOLD_BEGUN))
		lower(queue);
}

/* On the queue's thread: it has stopped, and has no write in a backend. */
void write_hold_note_writes_ended(struct target_queue *queue)
{
	if (atomic_fetch_or(&queue->hold_state, HOLD_WRITES_ENDED) == HOLD_BEGUN)
		lower(queue);
}

void write_hold_wait(struct target_request *request)
{
	struct target_queue *queue = request->queue;

	queue_take_reference(queue);
	list_append(&queue->held_writes, &request->waiting);
	if (!list_is_linked(&queue->in_thread))
		list_append(&queue->thread->queues_with_held_writes, &queue->in_thread);
}

struct target_request *fence_find_held_write(const struct target_thread *thread,
					     const struct target_controller *controller,
					     uint16_t qid, uint16_t cid)
{
	list_for_each(struct target_queue, queue, &thread->queues_with_held_writes, in_thread) {
		if (queue->controller != controller || queue->qid != qid)
			continue;
		list_for_each(struct target_request, request, &queue->held_writes, waiting) {
			if (request->sqe.cid == cid)
				return request;
		}
	}
	return NULL;
}

void fence_abort_held_write(struct target_request *request)
{
	struct target_queue *queue = request->queue;

	list_remove(&request->waiting);
	if (list_is_empty(&queue->held_writes))
		list_remove(&queue->in_thread);
	request_complete_waiting(request, NVME_SC_ABORT_REQ);
}

void fence_abort_held_writes(struct target_queue *queue)
{
	list_remove(&queue->in_thread);
	while (!list_is_empty(&queue->held_writes))
		request_complete_waiting(first_held_write(queue), NVME_SC_ABORT_QUEUE);
}
