/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Commands that wait for a rate limit, or for the other half of a fused pair, must not use up the
 * buffers. Most wait without one. In-capsule data has one already, which is not rationed: when the
 * pool runs low that data moves to the heap, and the command asks for a buffer like any other.
 */
#include "daemon/transport/tcp_connection.h"

#include <stdlib.h>
#include <string.h>

/* A rate limit's wait is long, and should leave others the half of the pool that they may use. */
static bool is_short(const struct buffer_pool *pool, const struct tcp_request *request)
{
	size_t quarters = request->state == REQUEST_AWAITS_TURN ? 3 : 2;

	return pool->free_bytes < pool->size / 4 * quarters;
}

void tcp_request_spill_if_short(struct tcp_connection *connection, struct tcp_request *request)
{
	struct target_request *target = &request->target;

	if (!target->data || !target->length ||
	    !is_short(&connection->buffers.worker->pool, request))
		return;
	request->spilled = malloc(target->length);
	if (!request->spilled)
		return;
	memcpy(request->spilled, target->data, target->length);
	buffer_put_urgent(&connection->buffers, target->data);
	target->data = NULL;
}

/* The node after which the request waits. Nothing comes between two halves. */
static struct list *place_for(struct tcp_connection *connection, struct tcp_request *request)
{
	struct list *waiting = &connection->awaiting_buffer;

	if (request->target.data)
		return waiting;
	if (!is_second_half(&request->target.sqe) || !request->target.half.partner)
		return waiting->previous;

	struct tcp_request *first =
		container_of(request->target.half.partner, struct tcp_request, target);

	return first->state == REQUEST_AWAITS_BUFFER ? &first->in_connection : waiting;
}

void tcp_request_await_buffer(struct tcp_connection *connection, struct tcp_request *request)
{
	struct list *place = place_for(connection, request);

	request->state = REQUEST_AWAITS_BUFFER;
	list_prepend(place, &request->in_connection);
	if (place == &connection->awaiting_buffer)
		tcp_connection_advance(connection);
}
