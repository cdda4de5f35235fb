/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/buffer_queue.h"

#include "nvme/support/undumped.h"

#include <string.h>

void buffer_queue_init(struct buffer_queue *queue, const struct buffer_queue_ops *ops)
{
	queue->ops = ops;
	list_init(&queue->waiting);
}

void transport_request_init(struct transport_request *request, struct target_queue *target_queue,
			    struct buffer_queue *buffers)
{
	request->target.queue = target_queue;
	request->buffers = buffers;
}

/* Data on the heap. */

bool transport_request_use_heap(struct transport_request *request, uint32_t length)
{
	request->target.data = request->heap_data = undumped_alloc(length);
	return request->heap_data;
}

void transport_request_free_heap(struct transport_request *request)
{
	if (request->target.data == request->heap_data)
		request->target.data = NULL;
	undumped_free(request->heap_data);
	request->heap_data = NULL;
}

/* If the heap has no room, the request keeps its buffer. */
static void move_data_to_heap(struct buffer_queue *queue, struct transport_request *request)
{
	struct target_request *target = &request->target;

	if (!target->data || !target->length ||
	    !(request->heap_data = undumped_alloc(target->length)))
		return;
	memcpy(request->heap_data, target->data, target->length);
	buffer_put_uncharged(&queue->user, target->data);
	target->data = NULL;
}

void transport_request_restore_data(struct transport_request *request)
{
	memcpy(request->target.data, request->heap_data, request->target.length);
	transport_request_free_heap(request);
}

/* The wait for a buffer. */

/* It has no `cancel`: Abort does not find the request, and its transport drops it at the end. */
static const struct wait_reason for_buffer = {.description = "a command is waiting for a buffer",
					      .precedes_execution = true};

static struct transport_request *from_target(struct target_request *target)
{
	return container_of(target, struct transport_request, target);
}

void *buffer_queue_handle_shortage(struct buffer_queue *queue,
				   const struct transport_request *request)
{
	void *buffer = is_second_half(&request->target.sqe)
			       ? buffer_get_over_quota(&queue->user, request->target.length)
			       : NULL;

	if (!buffer)
		buffer_user_wait(&queue->user);
	return buffer;
}

/* The target pairs fused commands only on an I/O queue that has reached its worker. */
static bool is_fused(const struct target_request *request)
{
	return (request->sqe.flags & NVME_SQE_FUSE_MASK) && request->queue->thread;
}

/* The node after which the request waits. */
static struct list *insertion_point(struct buffer_queue *queue, const struct target_request *target)
{
	if (target->data) /* it waits only because the queue is paused */
		return &queue->waiting;
	if (!is_fused(target) || !is_second_half(&target->sqe) || !target->fused.partner)
		return queue->waiting.previous;

	struct request_wait *first = &target->fused.partner->wait;

	return first->reason == &for_buffer ? &first->in_list : &queue->waiting;
}

static void resume_with_buffer(struct target_request *target, nvme_status_t status)
{
	struct transport_request *request = from_target(target);

	(void)status;
	buffer_queue_use_buffer(request->buffers, request, request->buffers->ops);
}

static void resume_after_pause(struct target_request *target, nvme_status_t status)
{
	struct transport_request *request = from_target(target);

	(void)status;
	request->buffers->ops->execute(request->buffers, request);
}

void buffer_queue_add(struct buffer_queue *queue, struct transport_request *request)
{
	struct list *previous = insertion_point(queue, &request->target);

	wait_record_start(&request->target.wait, &for_buffer, previous->next,
			  transport_request_needs_buffer(request) ? resume_with_buffer
								  : resume_after_pause);
	queue->ops->queued(queue, previous == &queue->waiting);
}

void buffer_queue_remove(struct transport_request *request)
{
	if (request->target.wait.reason == &for_buffer)
		wait_record_end(&request->target.wait);
}

void buffer_queue_serve(struct buffer_queue *queue)
{
	while (!buffer_queue_is_empty(queue)) {
		struct target_request *target = list_first_waiting(&queue->waiting);

		if (transport_request_needs_buffer(from_target(target)) &&
		    !queue->ops->get_buffer(queue, from_target(target)))
			return;
		wait_record_end(&target->wait);
		target->wait.resume(target, NVME_SC_SUCCESS);
	}
}

/* The waits for a rate limit and for the rest of a fused pair. */

static void resume_after_rate_limit(struct target_request *target, nvme_status_t status)
{
	struct transport_request *request = from_target(target);
	struct buffer_queue *queue = request->buffers;

	request->failure = status;
	if (queue->is_paused)
		buffer_queue_add(queue, request);
	else
		buffer_queue_dispatch(queue, request, queue->ops);
}

/* Returns whether the request now waits for its rate limit. */
bool buffer_queue_defer(struct buffer_queue *queue, struct transport_request *request)
{
	const struct buffer_pool *pool = &queue->user.worker->pool;

	if (request->failure)
		return false;
	if (target_request_defer(&request->target, resume_after_rate_limit)) {
		/* Long waits must not fill half the pool, at which all quotas shrink. */
		if (pool->free_bytes < pool->size / 4 * 3)
			move_data_to_heap(queue, request);
		return true;
	}
	if (is_fused(&request->target) && pool->free_bytes < pool->size / 2)
		move_data_to_heap(queue, request);
	return false;
}
