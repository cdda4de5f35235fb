/* SPDX-License-Identifier: BSD-3-Clause */
/* The life of a queue, and the way into and out of the target for a request. */
#include "nvme/target/controller.h"
#include "nvme/target/read_write.h"

#define SQ_HEAD_UNUSED 0xffff

void target_queue_init(struct target_queue *queue, struct target *target)
{
	queue->target = target;
	list_init(&queue->waits);
	list_init(&queue->in_thread);
	list_init(&queue->held_writes);
	list_init(&queue->rate_fifos);
	list_init(&queue->in_controller);
}

bool target_queue_is_ready(const struct target_queue *queue)
{
	return queue->controller && !queue->authentication.is_required;
}

void target_queue_set_thread(struct target_queue *queue, struct target_thread *thread)
{
	queue->thread = thread;
	if (queue_bring_waits(queue)) /* what they wait for may have come on the way */
		thread_wake_by(thread, 0);
}

void target_queue_leave_thread(struct target_queue *queue)
{
	list_remove(&queue->in_thread);
}

const char *target_queue_describe_wait(const struct target_queue *queue)
{
	list_for_each(struct target_request, request, &queue->waits, wait.in_queue) {
		if (!request->wait.reason->cancel)
			return request->wait.reason->description;
	}
	return NULL;
}

void target_queue_stop(struct target_queue *queue)
{
	if (queue->stopped)
		return;
	queue->stopped = true;
	queue_take_reference(queue);
	/* Here and not at the detach: the host may see the end before the control thread does. */
	if (queue->writes_in_backend)
		write_hold_begin(queue);
	else if (queue->qid)
		write_hold_note_writes_ended(queue);
	queue_cancel_waits(queue, NVME_SC_ABORT_QUEUE);
	queue_drop_reference(queue);
}

void target_queue_detach(struct target_queue *queue)
{
	queue->attached = false;
	authentication_cancel(queue);
	if (queue->qid)
		write_hold_begin(queue);
	else if (queue->controller)
		controller_end(queue->controller);
	removals_advance(queue->target);
}

void target_queue_release(struct target_queue *queue)
{
	authentication_release(queue);
	if (!queue->controller)
		return;
	target_queue_detach(queue);
	if (queue->counted_host)
		counted_host_release(queue->target, queue->counted_host);
	controller_release_queue(queue->controller, queue);
	queue->controller = NULL;
}

struct target_queue_identity target_queue_identify(const struct target_queue *queue)
{
	return (struct target_queue_identity){
		.subsystem_nqn = queue->controller->subsystem->nqn,
		.host_nqn = queue->controller->host->nqn,
		.cntlid = queue->controller->cntlid,
	};
}

bool target_queue_serves(const struct target_queue *queue, const struct target_subsystem *subsystem)
{
	return queue->attached && !queue->controller->ended &&
	       queue->controller->subsystem == subsystem;
}

nvme_status_t target_request_prepare(struct target_request *request)
{
	counter_add(&request->queue->arrivals, 1);
	request->is_rate_limited = false;
	if (likely(read_write_prepare_plain(request)))
		return NVME_SC_SUCCESS;
	return request->queue->thread ? io_prepare(request) : admin_prepare(request);
}

void target_request_execute(struct target_request *request)
{
	request->cqe.result = 0;
	request->answer = request->data;
	/* In-capsule data came with its command, which may have been deferred long ago. */
	counter_add(&request->queue->arrivals,
		    nvme_sqe_direction(&request->sqe) == NVME_DIRECTION_TO_CONTROLLER &&
			    request->sqe.sgl.kind != NVME_SGL_IN_CAPSULE);
	if (likely(read_write_execute_plain(request)))
		return;
	if (request->queue->stopped)
		target_request_fail(request, NVME_SC_ABORT_QUEUE);
	else if (request->queue->thread)
		io_execute(request);
	else
		admin_execute(request);
}

void target_request_fail(struct target_request *request, nvme_status_t status)
{
	request->cqe.result = 0;
	if (request->queue->thread)
		io_fail(request, status);
	else
		request_complete(request, status);
}

void request_complete(struct target_request *request, nvme_status_t status)
{
	struct target_queue *queue = request->queue;

	/* Moving the head only now keeps a host within `entries` outstanding commands. */
	if (++queue->sq_head >= queue->entries)
		queue->sq_head = 0;
	request->cqe.sq_head = queue->flow_control_disabled ? SQ_HEAD_UNUSED : queue->sq_head;
	request->cqe.sq_id = queue->sq_id;
	request->cqe.cid = request->sqe.cid;
	request->cqe.status_and_phase = status << 1;
	counter_add(&queue->completions, 1);
	if (unlikely(status)) {
		error_log_record(request, status);
		if (queue->thread)
			count_error(request, status);
	}
	queue->ops->complete(request);
}
