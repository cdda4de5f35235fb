/* SPDX-License-Identifier: BSD-3-Clause */
/* A connection's array of requests, and the send queue that is sized to match it. */
#include "daemon/transport/tcp/observed.h"
#include "daemon/worker/observer.h"
#include "nvme/support/cache_lines.h"
#include "nvme/target/upgrade/queue.h"

#include <errno.h>
#include <stdlib.h>

int nvme_tcp_send_queue_init(struct nvme_tcp_connection *connection, struct send_queue *queue)
{
	/* A whole queue's responses may still await the ACK that comes with the next commands. */
	uint32_t responses = 2 * connection->request_count + 1;

	return send_queue_init(queue, responses * PIECES_PER_COMMAND,
			       responses * HEADER_BYTES_PER_COMMAND, &connection->buffers.user);
}

int nvme_tcp_requests_init(struct nvme_tcp_connection *connection)
{
	const struct target_limits *limits = &connection->options->limits;
	uint32_t count = MAX(limits->max_queue_depth, limits->max_admin_queue_depth) + 1;

	list_init(&connection->free_requests);
	list_init(&connection->inherited);
	buffer_queue_init(&connection->buffers, &nvme_tcp_buffer_ops);
	connection->requests = cache_lines_alloc(count * sizeof(*connection->requests));
	if (!connection->requests)
		return -ENOMEM;
	connection->request_count = count;
	connection->answers = &connection->stream.sends;
	return nvme_tcp_send_queue_init(connection, connection->answers);
}

void nvme_tcp_requests_destroy(struct nvme_tcp_connection *connection)
{
	send_queue_destroy(&connection->stream.sends);
	free(connection->requests);
}

/* Requests are set up as they are first needed, so a shallow queue touches little memory. */
void nvme_tcp_requests_grow(struct nvme_tcp_connection *connection)
{
	struct nvme_tcp_request *request = &connection->requests[connection->requests_set_up++];

	*request = (struct nvme_tcp_request){.state = REQUEST_FREE};
	transport_request_init(&request->base, &connection->queue, &connection->buffers);
	list_append(&connection->free_requests, &request->in_free);
}

static void go_on(struct nvme_tcp_connection *connection, struct nvme_tcp_request *request)
{
	struct target_request *target = &request->base.target;

	if (request->state == REQUEST_AWAITS_CAPSULE || request->state == REQUEST_AWAITS_H2C_DATA)
		return;
	if (request->state == REQUEST_AWAITS_TARGET && target_request_awaits_event(target)) {
		connection->executing++;
		target_request_await_event_again(target);
	} else {
		nvme_tcp_request_start(connection, request);
	}
}

void nvme_tcp_requests_take_up_inherited(struct nvme_tcp_connection *connection)
{
	list_for_each(struct nvme_tcp_request, request, &connection->inherited, in_free)
		request->base.device =
			target_queue_device(&connection->queue, &request->base.target.sqe);
	while (!list_is_empty(&connection->inherited))
		go_on(connection, container_of(list_take_first(&connection->inherited),
					       struct nvme_tcp_request, in_free));
}

bool nvme_tcp_requests_can_make_room(const struct nvme_tcp_connection *connection)
{
	if (nvme_tcp_has_free_request(connection) || nvme_tcp_connection_awaits_target(connection))
		return true;
	/* Requests that await a buffer may depend on those that await H2CData, which is input. */
	return !connection->r2ts && connection->queue.movable < connection->outstanding;
}

void nvme_tcp_requests_abandon(struct nvme_tcp_connection *connection)
{
	/* The target has none of these, whatever their state was before the upgrade. */
	while (!list_is_empty(&connection->inherited))
		container_of(list_take_first(&connection->inherited), struct nvme_tcp_request,
			     in_free)
			->state = REQUEST_AWAITS_BUFFER;
	for (uint32_t i = 0; i < connection->requests_set_up; i++) {
		struct nvme_tcp_request *request = &connection->requests[i];

		if (request->state == REQUEST_FREE || (request->state == REQUEST_AWAITS_TARGET &&
						       request != connection->pending_connect))
			continue;
		if (worker_has_observers(connection->stream.worker))
			nvme_tcp_observe_drop(connection, request);
		buffer_queue_remove(&request->base);
		nvme_tcp_request_free(connection, request);
	}
	buffer_queue_stop_waiting(&connection->buffers);
	connection->pending_connect = NULL;
	connection->stream.expects_bulk = false;
}
