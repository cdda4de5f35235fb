/* SPDX-License-Identifier: BSD-3-Clause */
/* The order in which a connection's commands get buffers. */
#include "daemon/transport/waiting.h"
#include "daemon/transport/tcp/connection.h"

/* The node after which the request waits. Nothing comes between two halves. */
static struct list *place_for(struct nvme_tcp_connection *connection,
			      struct nvme_tcp_request *request)
{
	struct list *waiting = &connection->awaiting_buffer;
	struct target_request *half = request_first_half(&request->target);

	if (request->target.data)
		return waiting;
	if (!half)
		return waiting->previous;

	struct nvme_tcp_request *first = container_of(half, struct nvme_tcp_request, target);

	return first->state == REQUEST_AWAITS_BUFFER ? &first->in_connection : waiting;
}

void nvme_tcp_request_await_buffer(struct nvme_tcp_connection *connection,
				   struct nvme_tcp_request *request)
{
	struct list *place = place_for(connection, request);

	request->state = REQUEST_AWAITS_BUFFER;
	list_prepend(place, &request->in_connection);
	if (place == &connection->awaiting_buffer)
		nvme_tcp_connection_advance(connection);
}
