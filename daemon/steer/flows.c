/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/flows.h"

#include "daemon/steer/lift_plan.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define CONNECT_TIMEOUT (30 * SECOND)
#define SHUTDOWN_LINGER (20 * MILLISECOND)

static struct flow *from_connection(struct tcp_connection *connection)
{
	return container_of(connection, struct flow, connection);
}

static void conclude_move(uint64_t id, const struct flow_move *move, const char *obstacle)
{
	struct error error;

	if (obstacle)
		error_set(&error, -EOPNOTSUPP, "flow %" PRIu64 " stays where it is: %s", id,
			  obstacle);
	if (move->done)
		move->done(move->context, obstacle ? &error : NULL);
}

static void conclude_first_move(struct flow *flow, const char *obstacle)
{
	struct flow_move *move =
		container_of(list_take_first(&flow->moves), struct flow_move, in_flow);

	if (!obstacle && move->worker)
		flow->placed_by = move->placed_by;
	if (!obstacle && move->path != KEEP_PATH && !move->is_upkeep)
		flow->stays_on_socket = move->path == TO_SOCKET;
	if (list_is_empty(&flow->moves))
		flow->destination = flow->worker;
	conclude_move(flow->id, move, obstacle);
	free(move);
}

/* Returns NULL, or why the move cannot be made. */
static const char *start_first_move(struct flow *flow)
{
	const struct flow_move *move = list_first(&flow->moves, struct flow_move, in_flow);
	struct tcp_order *order = &flow->connection.order;

	if (flow->has_ended || flow->must_close)
		return "the connection is closing";
	order->worker = move->worker ? move->worker : flow->worker;
	order->path = move->path == TO_XDP && flow_is_lifted(flow) ? KEEP_PATH : move->path;
	order->reason = move->reason;
	order->only_if_healthy = move->is_upkeep;
	if (order->path == TO_XDP) {
		const char *obstacle = lift_plan(flow, &order->interface, &order->route);

		/* No order is under way, so the worker is not writing this. */
		if (obstacle && !flow->stays_on_socket)
			flow->connection.stream.socket_reason = obstacle;
		if (obstacle)
			return obstacle;
	}
	flow->order = ORDERED_TO_MOVE;
	tcp_connection_order_move(&flow->connection, flow->worker);
	return NULL;
}

static void give_next_order(struct flow *flow)
{
	while (flow->order == NO_ORDER && !list_is_empty(&flow->moves)) {
		const char *obstacle = start_first_move(flow);

		if (obstacle)
			conclude_first_move(flow, obstacle);
	}
	if (flow->order != NO_ORDER || !flow->must_close || flow->has_finished)
		return;
	flow->must_close = false;
	flow->order = ORDERED_TO_CLOSE;
	flow->connection.order.linger =
		flow->flows->is_closing ? SHUTDOWN_LINGER : TCP_CLOSE_LINGER;
	tcp_connection_order_close(&flow->connection, flow->worker);
}

static void free_if_unused(struct flow *flow)
{
	struct flows *flows = flow->flows;

	if (!flow->has_finished || flow->order != NO_ORDER)
		return;
	list_remove(&flow->in_flows);
	tcp_connection_destroy(&flow->connection);
	free(flow);
	if (flows->is_closing && list_is_empty(&flows->all))
		loop_stop(&flows->control->loop);
}

void flow_move(struct flow *flow, const struct flow_move *move)
{
	struct flow_move *queued = malloc(sizeof(*queued));

	if (!queued) {
		conclude_move(flow->id, move, "out of memory");
		return;
	}
	*queued = *move;
	list_append(&flow->moves, &queued->in_flow);
	if (move->worker)
		flow->destination = move->worker;
	give_next_order(flow);
}

static void close_flow(struct tcp_connection *connection)
{
	struct flow *flow = from_connection(connection);

	flow->must_close = true;
	give_next_order(flow);
}

static void stop_watching(const struct flow *flow)
{
	if (flow->flows->fast_path)
		xdp_program_unwatch(&flow->flows->fast_path->program, &flow->connection.stream.key);
}

static void place(struct flow *flow)
{
	struct tcp_order *order = &flow->connection.order;

	order->worker = flow->destination = flow->flows->place(flow);
	flow->flows->io_queues_so_far[order->worker->index]++;
	order->reason = lift_plan(flow, &order->interface, &order->route);
	order->path = order->reason ? TO_SOCKET : TO_XDP;
	flow->order = ORDERED_TO_PLACE;
	tcp_connection_order_move(&flow->connection, flow->worker);
}

static void flow_connected(struct tcp_connection *connection)
{
	struct flow *flow = from_connection(connection);

	flow->is_connected = true;
	flow->flows->admin_queues_so_far += !connection->queue.qid;
	loop_timer_cancel(&flow->connect_timer);
	if (!connection->queue.qid)
		stop_watching(flow);
	else if (flow->order == NO_ORDER) /* or else it is being closed */
		place(flow);
}

static void flow_ended(struct tcp_connection *connection)
{
	struct flow *flow = from_connection(connection);

	flow->has_ended = true;
	loop_timer_cancel(&flow->connect_timer);
	stop_watching(flow);
	flow->flows->ended(flow);
	target_queue_detach(&connection->queue);
}

static void flow_finished(struct tcp_connection *connection)
{
	from_connection(connection)->has_finished = true;
	free_if_unused(from_connection(connection));
}

static void order_done(struct tcp_connection *connection)
{
	struct flow *flow = from_connection(connection);
	const struct tcp_order *order = &connection->order;

	if (flow->order != ORDERED_TO_CLOSE && !order->failure) {
		flow->worker = order->worker;
		if (order->path == TO_XDP)
			flow->route = order->route;
		if (!flow->has_ended)
			flow->flows->moved(flow);
	}
	if (flow->order == ORDERED_TO_MOVE)
		conclude_first_move(flow, order->failure);
	flow->order = NO_ORDER;
	give_next_order(flow);
	free_if_unused(flow);
}

static void give_up_on_connect(struct loop_timer *timer)
{
	struct flow *flow = container_of(timer, struct flow, connect_timer);

	log_warning("%s: closing the connection: no Connect succeeded in %" PRIu64 " seconds",
		    flow->connection.peer, CONNECT_TIMEOUT / SECOND);
	close_flow(&flow->connection);
}

int flows_accept(struct flows *flows, const struct tcp_options *options, int fd,
		 const struct target_address *listen_address, const struct endpoints *endpoints)
{
	static const struct tcp_connection_events events = {flow_connected, flow_ended,
							    flow_finished, order_done, close_flow};
	struct loop *loop = &flows->control->loop;
	struct flow *flow = calloc(1, sizeof(*flow));

	if (!flow)
		return -ENOMEM;
	flow->connection.options = options;
	flow->connection.control = flows->control;
	flow->connection.events = &events;

	int result = tcp_connection_open(&flow->connection, flows->target, fd, listen_address,
					 endpoints);

	if (result < 0) {
		free(flow);
		return result;
	}
	flow->flows = flows;
	flow->id = ++flows->last_id;
	flow->worker = flow->destination = flows->control;
	list_init(&flow->moves);
	list_append(&flows->all, &flow->in_flows);
	loop_timer_init(&flow->connect_timer, give_up_on_connect);
	loop_timer_set(loop, &flow->connect_timer, loop->now + CONNECT_TIMEOUT);
	if (flows->fast_path)
		xdp_program_watch(&flows->fast_path->program, &flow->connection.stream.key);
	return 0;
}

void flows_close_all(struct flows *flows)
{
	flows->is_closing = true;
	list_for_each(struct flow, flow, &flows->all, in_flows)
		close_flow(&flow->connection);
	while (!list_is_empty(&flows->all))
		loop_run(&flows->control->loop);
}
