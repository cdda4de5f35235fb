/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/wait.h"

#include "nvme/support/clock.h"
#include "nvme/target/core/counting.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/thread.h"

bool queue_bring_waits(struct target_queue *queue)
{
	if (!queue->thread || !counter_read(&queue->cancellable_waits) ||
	    list_is_linked(&queue->in_thread))
		return false;
	list_append(&queue->thread->waiting_queues, &queue->in_thread);
	return true;
}

static void count_wait(struct target_queue *queue, const struct wait_reason *reason, int change)
{
	if (!reason->cancel)
		return;
	counter_add(&queue->cancellable_waits, change);
	if (!reason->precedes_execution)
		queue->movable += change;
	if (counter_read(&queue->cancellable_waits)) {
		queue_bring_waits(queue);
	} else {
		list_remove(&queue->in_thread);
		list_remove(&queue->in_reviews);
	}
}

void request_wait(struct target_request *request, const struct wait_reason *reason,
		  struct list *list, request_resume_t *resume)
{
	struct target_queue *queue = request->queue;

	queue_take_reference(queue);
	wait_record_start(&request->wait, reason, list, resume);
	if (queue->thread)
		request->wait.since = *queue->thread->clock.pass_time;
	list_append(&queue->waits, &request->wait.in_queue);
	count_wait(queue, reason, +1);
	if (reason->cancel && !reason->precedes_execution && queue->ops->became_movable)
		queue->ops->became_movable(queue);
}

static void add_time(struct target_request *request)
{
	enum wait_cause cause = request->wait.reason->cause;
	uint64_t time = time_since(request->wait.since, *request->queue->thread->clock.pass_time);

	request->waited[cause] += time;
	if (cause == WAIT_RATE_LIMIT)
		count_throttled(request, time);
}

void request_stop_waiting(struct target_request *request)
{
	if (request->queue->thread)
		add_time(request);
	count_wait(request->queue, request->wait.reason, -1);
	list_remove(&request->wait.in_queue);
	wait_record_end(&request->wait);
	request->queue->references--;
}

void request_resume(struct target_request *request, nvme_status_t status)
{
	struct target_queue *queue = request->queue;
	bool precedes_execution = request->wait.reason->precedes_execution;

	/* A completion may hand a running queue to another thread, so nothing may follow it. */
	if (!queue->stopped) {
		request_stop_waiting(request);
		request->wait.resume(request, status);
		return;
	}
	queue_take_reference(queue);
	request_stop_waiting(request);
	if (!precedes_execution)
		request->wait.resume(request, status);
	queue_drop_reference(queue);
}

struct target_request *request_of_message(struct message *message)
{
	return container_of(message, struct target_request, wait.message);
}

static void resume_from_message(struct message *message)
{
	struct target_request *request = request_of_message(message);

	request_resume(request, request->wait.status);
}

void request_post_resume(struct target_request *request, nvme_status_t status)
{
	request->wait.status = status;
	mailbox_post(request->queue->thread->mailbox, &request->wait.message, resume_from_message);
}

static struct target_request *oldest_cancellable(const struct target_queue *queue)
{
	list_for_each(struct target_request, request, &queue->waits, wait.in_queue) {
		if (request->wait.reason->cancel)
			return request;
	}
	return NULL;
}

/* From the start each time, since cancelling one half of a fused pair ends the other's wait too. */
void queue_cancel_waits(struct target_queue *queue, nvme_status_t status)
{
	struct target_request *request;

	while ((request = oldest_cancellable(queue)))
		request->wait.reason->cancel(request, status);
}

bool queue_abort_waiting(struct target_queue *queue, uint16_t cid)
{
	list_for_each(struct target_request, request, &queue->waits, wait.in_queue) {
		/* A second half must not complete before the first half that it waits for. */
		if (request->sqe.cid != cid || !request->wait.reason->cancel ||
		    (is_second_half(&request->sqe) && request->wait.reason->is_for_partner))
			continue;
		queue_take_reference(queue);
		request->wait.reason->cancel(request, NVME_SC_ABORT_REQ);
		queue_drop_reference(queue);
		return true;
	}
	return false;
}

/* By way of a second list, since a review may take any queue out of the worker's. */
void thread_review_waits(struct target_thread *thread, void (*review)(struct target_queue *queue))
{
	struct list unreviewed;

	list_init(&unreviewed);
	list_move_all(&unreviewed, &thread->waiting_queues);
	while (!list_is_empty(&unreviewed)) {
		struct target_queue *queue =
			container_of(list_take_first(&unreviewed), struct target_queue, in_thread);

		list_append(&thread->waiting_queues, &queue->in_thread);
		queue_take_reference(queue);
		review(queue);
		queue_drop_reference(queue);
	}
}
