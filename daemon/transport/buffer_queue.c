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
	list_init(&request->in_queue);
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
static struct list *insertion_point(struct buffer_queue *queue, struct transport_request *request)
{
	struct target_request *target = &request->target;

	if (target->data) /* it waits only because the queue is paused */
		return &queue->waiting;
	if (!is_fused(target) || !is_second_half(&target->sqe) || !target->fused.partner)
		return queue->waiting.previous;

	struct transport_request *first =
		container_of(target->fused.partner, struct transport_request, target);

	return list_is_linked(&first->in_queue) ? &first->in_queue : &queue->waiting;
}

void buffer_queue_add(struct buffer_queue *queue, struct transport_request *request)
{
	struct list *previous = insertion_point(queue, request);

	list_prepend(previous, &request->in_queue);
	queue->ops->queued(queue, previous == &queue->waiting);
}

void buffer_queue_remove(struct transport_request *request)
{
	list_remove(&request->in_queue);
}

void buffer_queue_serve(struct buffer_queue *queue)
{
	while (!buffer_queue_is_empty(queue)) {
		struct transport_request *request =
			list_first(&queue->waiting, struct transport_request, in_queue);
		bool needs_buffer = transport_request_needs_buffer(request);

		if (needs_buffer && !queue->ops->get_buffer(queue, request))
			return;
		buffer_queue_remove(request);
		if (needs_buffer)
			buffer_queue_use_buffer(queue, request, queue->ops);
		else
			queue->ops->execute(queue, request);
	}
}

/* The waits for a rate limit and for the rest of a fused pair. */

static void resume_after_rate_limit(struct target_request *target, nvme_status_t status)
{
	struct transport_request *request = container_of(target, struct transport_request, target);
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
		/* Quotas shrink once half the pool is in use, so long waits stay well short of
		 * that. */
		if (pool->free_bytes < pool->size / 4 * 3)
			move_data_to_heap(queue, request);
		return true;
	}
	if (is_fused(&request->target) && pool->free_bytes < pool->size / 2)
		move_data_to_heap(queue, request);
	return false;
}
