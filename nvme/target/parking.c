/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/parking.h"

#include "nvme/target/controller.h"
#include "nvme/target/fused.h"
#include "nvme/target/rate_limit.h"

void request_park(struct target_request *request, request_resume_t *resume)
{
	struct target_queue *queue = request->queue;

	queue_take_reference(queue);
	request->parking.resume = resume;
	list_append(&queue->parked, &request->parking.in_queue);
	counter_add(&queue->parked_count, 1);
	queue->movable += !resume;
	if (!list_is_linked(&queue->in_parking))
		list_append(&queue->thread->queues_with_parked, &queue->in_parking);
}

void request_unpark(struct target_request *request)
{
	struct target_queue *queue = request->queue;

	list_remove(&request->parking.in_queue);
	counter_add(&queue->parked_count, -1);
	queue->movable -= !request->parking.resume;
	if (list_is_empty(&queue->parked))
		list_remove(&queue->in_parking);
	queue->references--;
}

/* A second half is deferred for as long as its first is, and takes no turn of its own. */
static struct target_request *follower_of(const struct target_request *request)
{
	struct target_request *second = is_first_half(&request->sqe) ? request->half.partner : NULL;

	return second && second->half.follows ? second : NULL;
}

static void hand_on(struct target_request *request, nvme_status_t status)
{
	request->is_rate_limited = false;
	request_unpark(request);
	if (request->parking.resume) {
		if (!request->queue->stopped)
			request->parking.resume(request, status);
	} else if (status) {
		request_complete(request, status);
	} else {
		io_execute(request);
	}
}

void request_release(struct target_request *request, nvme_status_t status)
{
	struct target_request *follower = follower_of(request);

	hand_on(request, status);
	if (follower)
		hand_on(follower, status ? NVME_SC_FUSED_FAIL : NVME_SC_SUCCESS);
}

/* The caller holds a reference on the queue. */
static void cancel(struct target_request *request, nvme_status_t status)
{
	if (request->is_rate_limited) {
		rate_limit_withdraw(request);
		request_release(request, status);
	} else {
		fused_stop_waiting(request);
		request_complete(request, status);
	}
}

void target_queue_leave_thread(struct target_queue *queue)
{
	list_remove(&queue->in_parking);
}

void parking_join_thread(struct target_queue *queue)
{
	if (list_is_empty(&queue->parked) || list_is_linked(&queue->in_parking))
		return;
	list_append(&queue->thread->queues_with_parked, &queue->in_parking);
	thread_wake_by(queue->thread, 0);
}

/* Oldest first, so a follower has always gone with its first half. */
void parking_abort_all(struct target_queue *queue)
{
	while (!list_is_empty(&queue->parked))
		cancel(list_first(&queue->parked, struct target_request, parking.in_queue),
		       NVME_SC_ABORT_QUEUE);
}

bool parking_is_in_use(const struct target_controller *controller, uint16_t qid)
{
	list_for_each(struct target_queue, queue, &controller->io_queues, in_controller) {
		if (queue->qid == qid && counter_read(&queue->parked_count))
			return true;
	}
	return false;
}

/* A second half completes after its first, so it cannot be aborted by itself. */
static bool abort_in_queue(struct target_queue *queue, uint16_t cid)
{
	list_for_each(struct target_request, request, &queue->parked, parking.in_queue) {
		if (request->sqe.cid != cid || is_second_half(&request->sqe))
			continue;
		queue_take_reference(queue);
		cancel(request, NVME_SC_ABORT_REQ);
		queue_drop_reference(queue);
		return true;
	}
	return false;
}

bool parking_abort(const struct target_thread *thread, const struct target_controller *controller,
		   uint16_t qid, uint16_t cid)
{
	list_for_each(struct target_queue, queue, &thread->queues_with_parked, in_parking) {
		if (queue->controller == controller && queue->qid == qid)
			return abort_in_queue(queue, cid);
	}
	return false;
}
