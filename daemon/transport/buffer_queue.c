/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/buffer_queue.h"

#include "nvme/support/undumped.h"

#include <string.h>

#define MAX_SPILLED (16 * MIB) /* on one worker */

static struct transport_request *from_target(struct target_request *target)
{
	return container_of(target, struct transport_request, target);
}

static void retry_queue(struct buffer_waiter *waiter)
{
	struct buffer_queue *queue = container_of(waiter->user, struct buffer_queue, user);

	queue->ops->retry(queue);
}

void buffer_queue_init(struct buffer_queue *queue, const struct buffer_queue_ops *ops)
{
	queue->ops = ops;
	list_init(&queue->lanes);
	buffer_waiter_init(&queue->input, &queue->user, retry_queue);
}

void transport_request_init(struct transport_request *request, struct target_queue *target_queue,
			    struct buffer_queue *buffers)
{
	request->target.queue = target_queue;
	request->buffers = buffers;
	list_init(&request->in_lanes);
	buffer_waiter_init(&request->waiter, &buffers->user, retry_queue);
}

/* Data on the heap. */

bool transport_request_use_heap(struct transport_request *request, uint32_t length)
{
	request->target.data = request->heap_data = undumped_alloc(length);
	return request->heap_data;
}

bool transport_request_spill(struct transport_request *request, const void *data, uint32_t length)
{
	struct worker_buffers *buffers = &request->buffers->user.worker->buffers;
	uint32_t size = length + BUFFER_PAGE_SIZE; /* with the heap's own overhead */

	if (buffers->spilled + size > MAX_SPILLED || !(request->heap_data = undumped_alloc(length)))
		return false;
	memcpy(request->heap_data, data, length);
	request->spilled = size;
	buffers->spilled += size;
	return true;
}

void transport_request_free_heap(struct transport_request *request)
{
	if (request->target.data == request->heap_data)
		request->target.data = NULL;
	undumped_free(request->heap_data);
	request->heap_data = NULL;
	request->buffers->user.worker->buffers.spilled -= request->spilled;
	request->spilled = 0;
}

void transport_request_restore_data(struct transport_request *request)
{
	memcpy(request->target.data, request->heap_data, request->target.length);
	transport_request_free_heap(request);
}

/* Fused pairs. */

/* It has no `cancel`: Abort does not find the request, and its transport drops it at the end. */
static const struct wait_reason for_buffer = {.description = "a command is waiting for a buffer",
					      .precedes_execution = true,
					      .cause = WAIT_BUFFER};

/* The target pairs fused commands only on an I/O queue that has reached its worker. */
static struct transport_request *partner_of(const struct transport_request *request)
{
	const struct target_request *target = &request->target;
	bool is_paired = is_half(&target->sqe) && target->queue->thread && target->fused.partner;

	return is_paired ? from_target(target->fused.partner) : NULL;
}

/* Whether the other half waits for this request, with its buffer. */
bool transport_request_is_awaited(const struct transport_request *request)
{
	const struct transport_request *partner = partner_of(request);

	return partner && partner->target.data &&
	       (is_second_half(&request->target.sqe) || request->heap_data);
}

static void pass_to_device(struct transport_request *request)
{
	if (!request->is_held_by_host)
		return;
	request->is_held_by_host = false;
	buffer_pass_to_device(&request->buffers->user, request->target.data);
}

void transport_request_pass_half_to_device(struct transport_request *request)
{
	struct transport_request *partner = partner_of(request);

	request->has_data = true;
	if (!partner || !partner->has_data)
		return;
	pass_to_device(request);
	pass_to_device(partner);
}

/* Timing. */

static void split_wait(const struct transport_request *request, uint64_t *waited, uint64_t now,
		       enum wait_cause cause, const struct stopwatch *overlap,
		       enum wait_cause overlap_cause)
{
	uint64_t time = time_since(request->target.wait.since, now);
	uint64_t part = MIN(time_since(request->overlap_from, stopwatch_read(overlap, now)), time);

	waited[overlap_cause] += part;
	waited[cause] += time - part;
}

void transport_request_add_lane_time(const struct transport_request *request, uint64_t *waited,
				     uint64_t now)
{
	split_wait(request, waited, now, WAIT_BUFFER, &request->buffers->host_is_behind,
		   WAIT_NETWORK);
}

void transport_request_add_fetch_time(const struct transport_request *request, uint64_t *waited,
				      uint64_t now)
{
	split_wait(request, waited, now, WAIT_NETWORK, &request->buffers->input_is_blocked,
		   WAIT_BUFFER);
}

/* The lanes. */

bool transport_request_is_in_lane(const struct transport_request *request)
{
	return request->target.wait.reason == &for_buffer;
}

static struct transport_request *next_in_lane(const struct transport_request *request)
{
	return container_of(request->target.wait.in_list.next, struct transport_request,
			    target.wait.in_list);
}

/* The node before which the request must wait, or NULL if it waits behind no other. */
static struct list *place_in_lane(const struct buffer_queue *queue,
				  const struct transport_request *request)
{
	struct transport_request *first =
		is_second_half(&request->target.sqe) ? partner_of(request) : NULL;

	if (first && transport_request_is_in_lane(first))
		return first->target.wait.in_list.next;
	if (!transport_request_needs_buffer(request) || transport_request_is_awaited(request))
		return NULL;
	list_for_each(struct transport_request, head, &queue->lanes, in_lanes) {
		if (head->device == request->device && transport_request_needs_buffer(head))
			return &head->target.wait.in_list;
	}
	return NULL;
}

bool buffer_queue_has_lane_for(const struct buffer_queue *queue,
			       const struct transport_request *request)
{
	return place_in_lane(queue, request);
}

void buffer_queue_add(struct buffer_queue *queue, struct transport_request *request)
{
	struct list *place = place_in_lane(queue, request);

	wait_record_start(&request->target.wait, &for_buffer, place, NULL);
	request->target.wait.since = buffer_queue_now(queue);
	request->overlap_from = stopwatch_read(&queue->host_is_behind, buffer_queue_now(queue));
	if (!place)
		list_append(&queue->lanes, &request->in_lanes);
	queue->ops->queued(queue, !place);
}

/* If it stood for its lane, the next takes its place in the list of lanes. */
void buffer_queue_remove(struct transport_request *request)
{
	if (!transport_request_is_in_lane(request))
		return;
	transport_request_add_lane_time(request, request->target.waited,
					buffer_queue_now(request->buffers));
	if (list_is_linked(&request->in_lanes) && list_is_linked(&request->target.wait.in_list))
		list_prepend(&request->in_lanes, &next_in_lane(request)->in_lanes);
	list_remove(&request->in_lanes);
	buffer_waiter_cancel(&request->waiter);
	wait_record_end(&request->target.wait);
}

/* Takes one command at a time, since starting one can change any of the lanes. */
void buffer_queue_serve(struct buffer_queue *queue)
{
	struct list unserved;

	stopwatch_stop(&queue->host_is_behind, buffer_queue_now(queue));
	list_init(&unserved);
	list_move_all(&unserved, &queue->lanes);
	while (!list_is_empty(&unserved)) {
		struct transport_request *head =
			list_first(&unserved, struct transport_request, in_lanes);

		if (!transport_request_needs_buffer(head)) { /* it waited for a pause to end */
			buffer_queue_remove(head);
			queue->ops->execute(queue, head);
		} else if (!buffer_waiter_is_waiting(&head->waiter) &&
			   queue->ops->get_buffer(queue, head)) {
			buffer_queue_remove(head);
			buffer_queue_use_buffer(queue, head, queue->ops);
		} else {
			list_append(&queue->lanes, list_take_first(&unserved));
		}
	}
}

void buffer_queue_stop_waiting(struct buffer_queue *queue)
{
	buffer_waiter_cancel(&queue->input);
	list_for_each(struct transport_request, head, &queue->lanes, in_lanes)
		buffer_waiter_cancel(&head->waiter);
}

/* The wait for a rate limit. */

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

/* Returns whether the request now waits for its rate limit, which is its device's doing. */
bool buffer_queue_defer(struct transport_request *request)
{
	if (request->failure || !target_request_defer(&request->target, resume_after_rate_limit))
		return false;
	pass_to_device(request);
	return true;
}
