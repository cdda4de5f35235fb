/* SPDX-License-Identifier: BSD-3-Clause */
/* A command's way through a connection: its receive, its buffer, and the target. */
#include "daemon/transport/rdma/connection.h"
#include "daemon/transport/waiting.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A host has no reason to send ahead before it has connected, and may be anybody. */
#define MAX_EARLY_ARRIVALS 4

int rdma_requests_init(struct rdma_connection *connection)
{
	list_init(&connection->arrivals);
	list_init(&connection->free_requests);
	list_init(&connection->deferred);
	list_init(&connection->awaiting_buffer);
	/* Twice over: the next commands may come before the responses are known to have arrived. */
	connection->request_count = 2 * connection->depth;
	connection->requests = malloc(connection->request_count * sizeof(*connection->requests));
	return connection->requests ? 0 : -ENOMEM;
}

/* Requests are set up as they are first needed, so a shallow load touches little memory. */
static struct rdma_request *next_free_request(struct rdma_connection *connection)
{
	if (unlikely(list_is_empty(&connection->free_requests))) {
		if (connection->requests_set_up == connection->request_count)
			return NULL;

		struct rdma_request *request = &connection->requests[connection->requests_set_up++];

		*request = (struct rdma_request){.target.queue = &connection->queue};
		list_append(&connection->free_requests, &request->in_connection);
	}
	return list_first(&connection->free_requests, struct rdma_request, in_connection);
}

void rdma_request_free(struct rdma_connection *connection, struct rdma_request *request)
{
	void *buffer = request->target.data;

	if (request->rationed_size)
		buffer_put_charged(&connection->buffers, buffer, request->rationed_size);
	else if (buffer)
		buffer_put_uncharged(&connection->buffers, buffer);
	request_discard_spilled(&request->spilled);
	request->target.data = NULL;
	request->rationed_size = 0;
	request->state = RDMA_REQUEST_FREE;
	list_prepend(&connection->free_requests, &request->in_connection);
}

static struct rdma_request *take_first(struct list *requests)
{
	return container_of(list_take_first(requests), struct rdma_request, in_connection);
}

void rdma_requests_free_all(struct rdma_connection *connection, struct list *requests)
{
	while (!list_is_empty(requests))
		rdma_request_free(connection, take_first(requests));
}

nvme_status_t rdma_request_prepare(struct rdma_request *request)
{
	nvme_status_t status = target_request_prepare(&request->target);

	if (unlikely(request->sgl_failure) && status == (NVME_SC_SGL_INVALID_DATA | NVME_SC_DNR))
		return request->sgl_failure;
	return status;
}

void rdma_request_execute(struct rdma_connection *connection, struct rdma_request *request)
{
	request->state = RDMA_REQUEST_AWAITS_TARGET;
	connection->executing++;
	if (unlikely(request->is_relayed))
		rdma_relay_start(connection);
	else if (unlikely(request->failure))
		target_request_fail(&request->target, request->failure);
	else
		target_request_execute(&request->target);
}

void rdma_request_complete(struct target_request *completed)
{
	struct rdma_request *request = container_of(completed, struct rdma_request, target);
	struct rdma_connection *connection =
		container_of(completed->queue, struct rdma_connection, queue);

	if (unlikely(request->is_relayed)) {
		rdma_relay_complete(connection);
		return;
	}
	connection->executing--;
	if (likely(connection->phase == RDMA_SERVING)) {
		rdma_sends_answer(connection, request);
		return;
	}
	rdma_request_free(connection, request);
	rdma_connection_advance(connection);
}

static bool get_buffer(struct rdma_connection *connection, struct rdma_request *request)
{
	request->target.data = request_get_buffer(&connection->buffers, &request->target);
	if (unlikely(!request->target.data)) {
		buffer_user_wait(&connection->buffers);
		return false;
	}
	request->rationed_size = request->target.length;
	return true;
}

static void use_buffer(struct rdma_connection *connection, struct rdma_request *request)
{
	if (unlikely(request->spilled))
		memcpy(request->target.data, request->spilled, request->target.length);
	if (request->spilled || nvme_sqe_direction(&request->target.sqe) == NVME_DIRECTION_TO_HOST)
		rdma_request_execute(connection, request);
	else
		rdma_sends_fetch(connection, request);
}

/* The node after which the request waits for a buffer. */
static struct list *place_for(struct rdma_connection *connection, struct rdma_request *request)
{
	struct target_request *half =
		request->is_relayed ? NULL : request_first_half(&request->target);

	if (likely(!half))
		return connection->awaiting_buffer.previous;

	struct rdma_request *first = container_of(half, struct rdma_request, target);

	return first->state == RDMA_REQUEST_AWAITS_BUFFER ? &first->in_connection
							  : &connection->awaiting_buffer;
}

static void go_on(struct rdma_connection *connection, struct rdma_request *request)
{
	if (request->target.data || !request->target.length || unlikely(request->failure)) {
		rdma_request_execute(connection, request);
		return;
	}

	struct list *place = place_for(connection, request);

	if (place == &connection->awaiting_buffer && get_buffer(connection, request)) {
		use_buffer(connection, request);
	} else {
		counter_add(&connection->counters->pending_data_buffer, 1);
		request->state = RDMA_REQUEST_AWAITS_BUFFER;
		list_prepend(place, &request->in_connection);
	}
}

static void take_turn(struct target_request *deferred, nvme_status_t status)
{
	struct rdma_request *request = container_of(deferred, struct rdma_request, target);

	list_remove(&request->in_connection);
	request->failure = status;
	go_on(container_of(deferred->queue, struct rdma_connection, queue), request);
}

/* Returns whether it waits for a rate limit. */
static bool defer(struct rdma_connection *connection, struct rdma_request *request)
{
	struct target_request *target = &request->target;
	bool is_deferred = target_request_defer(target, take_turn);

	if (is_deferred || unlikely(target->sqe.flags & NVME_SQE_FUSE_MASK))
		request->spilled =
			request_spill_if_short(&connection->buffers, target, is_deferred);
	if (is_deferred) {
		request->state = RDMA_REQUEST_AWAITS_TURN;
		list_append(&connection->deferred, &request->in_connection);
	}
	return is_deferred;
}

static void start(struct rdma_connection *connection, struct rdma_request *request)
{
	struct target_request *target = &request->target;

	request->is_relayed = !connection->owns_queue;
	if (unlikely(request->is_relayed)) {
		/* Its data moves before the target sees it, which will refuse a length of 0. */
		connection->relayed = request;
		request->failure = NVME_SC_SUCCESS;
		if (target->length > connection->queue.limits->max_io_size)
			target->length = 0;
	} else {
		request->failure = rdma_request_prepare(request);
		counter_add(&connection->worker->counters.rdma_commands, connection->qid != 0);
	}
	counter_add(&connection->counters->requests, 1);
	counter_add(&connection->commands, 1);
	counter_add(&connection->bytes, request->failure ? 0 : target->length);
	if (unlikely(request->is_relayed || request->failure) || !defer(connection, request))
		go_on(connection, request);
}

/* Copies all that is needed out of a receive. Returns NULL if the command has to wait. */
static struct rdma_request *admit(struct rdma_connection *connection, struct rdma_receive *receive)
{
	struct rdma_request *request = connection->relayed ? NULL : next_free_request(connection);

	if (unlikely(!request))
		return NULL;

	struct target_request *target = &request->target;
	const struct rdma_sgl *sgl = &request->sgl;

	target->sqe = *receive->sqe;
	request->sgl_failure = rdma_sgl_parse(&request->sgl, &target->sqe, receive->capsule,
					      receive->capsule_length);
	if (sgl->length && !sgl->segment_count) {
		target->data =
			rdma_receive_take_data(connection->receives, receive, sgl->capsule_offset,
					       sgl->length, &connection->buffers);
		if (unlikely(!target->data)) {
			buffer_user_wait(&connection->buffers);
			return NULL;
		}
	}
	list_remove(&request->in_connection);
	target->length = sgl->length;
	target->admitted_at = connection->worker->loop.now;
	return request;
}

static void drop_receive(struct rdma_connection *connection, struct rdma_receive *receive)
{
	if (connection->shares_receives)
		rdma_receive_recycle(connection->receives, receive);
}

void rdma_requests_receive(struct rdma_connection *connection, struct rdma_receive *receive,
			   uint32_t length)
{
	struct rdma_request *request;

	if (unlikely(length < sizeof(struct nvme_sqe))) {
		drop_receive(connection, receive);
		rdma_connection_abort(connection, "a capsule is shorter than a command");
		return;
	}
	receive->capsule_length = length - sizeof(struct nvme_sqe);
	if (likely(!connection->arrival_count) && likely(request = admit(connection, receive))) {
		rdma_receive_recycle(connection->receives, receive);
		start(connection, request);
		return;
	}
	counter_add(&connection->counters->pending_free_request, 1);
	list_append(&connection->arrivals, &receive->in_arrivals);
	target_queue_pause_input(&connection->queue, true);
	rdma_connection_watch_for_stall(connection);
	if (++connection->arrival_count >
	    (connection->owns_queue ? connection->depth : MAX_EARLY_ARRIVALS))
		rdma_connection_abort(connection,
				      "the host sends more commands than its queue holds");
}

static struct rdma_receive *take_arrival(struct rdma_connection *connection)
{
	if (--connection->arrival_count == 0)
		target_queue_pause_input(&connection->queue, false);
	return container_of(list_take_first(&connection->arrivals), struct rdma_receive,
			    in_arrivals);
}

void rdma_requests_retry(struct rdma_connection *connection)
{
	struct list *waiting = &connection->awaiting_buffer;
	struct rdma_request *request;

	while (!list_is_empty(waiting) &&
	       get_buffer(connection, list_first(waiting, struct rdma_request, in_connection)))
		use_buffer(connection, take_first(waiting));
	while (connection->arrival_count &&
	       (request = admit(connection, list_first(&connection->arrivals, struct rdma_receive,
						       in_arrivals)))) {
		rdma_receive_recycle(connection->receives, take_arrival(connection));
		start(connection, request);
	}
}

void rdma_requests_abandon(struct rdma_connection *connection)
{
	while (connection->arrival_count)
		drop_receive(connection, take_arrival(connection));
	rdma_requests_free_all(connection, &connection->deferred);
	rdma_requests_free_all(connection, &connection->awaiting_buffer);
	rdma_requests_free_all(connection, &connection->to_fetch);
}
