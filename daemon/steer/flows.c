/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/flows.h"

#include "daemon/steer/placement.h"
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

/* Gives the order to close if one is due, and frees the flow once nothing refers to it. */
static void settle(struct flow *flow)
{
	struct flows *flows = flow->flows;

	if (flow->order != NO_ORDER)
		return;
	if (flow->has_finished) {
		list_remove(&flow->in_flows);
		tcp_connection_destroy(&flow->connection);
		free(flow);
		if (flows->is_closing && list_is_empty(&flows->all))
			loop_stop(&flows->control->loop);
	} else if (flow->must_close) {
		flow->must_close = false;
		flow->order = ORDERED_TO_CLOSE;
		flow->connection.order.linger =
			flows->is_closing ? SHUTDOWN_LINGER : TCP_CLOSE_LINGER;
		tcp_connection_order_close(&flow->connection, flow->worker);
	}
}

static void close_flow(struct tcp_connection *connection)
{
	struct flow *flow = from_connection(connection);

	flow->must_close = true;
	if (!flow->has_finished)
		settle(flow);
}

static void order_move(struct flow *flow, struct worker *worker)
{
	flow->order = ORDERED_TO_MOVE;
	flow->connection.order.worker = worker;
	tcp_connection_order_move(&flow->connection, flow->worker);
}

static void stop_watching(const struct flow *flow)
{
	if (flow->flows->fast_path)
		xdp_program_unwatch(&flow->flows->fast_path->program, &flow->connection.stream.key);
}

static void flow_connected(struct tcp_connection *connection)
{
	struct flow *flow = from_connection(connection);

	flow->is_connected = true;
	loop_timer_cancel(&flow->connect_timer);
	if (!connection->queue.qid) {
		stop_watching(flow);
	} else if (flow->order == NO_ORDER) { /* or else it is being closed */
		connection->order.reason = placement_plan_lift(flow, &connection->order);
		connection->order.path = connection->order.reason ? TO_SOCKET : TO_XDP;
		order_move(flow, placement_choose_worker(flow));
	}
}

static void flow_ended(struct tcp_connection *connection)
{
	struct flow *flow = from_connection(connection);

	flow->has_ended = true;
	loop_timer_cancel(&flow->connect_timer);
	stop_watching(flow);
	target_queue_detach(&connection->queue);
}

static void flow_finished(struct tcp_connection *connection)
{
	from_connection(connection)->has_finished = true;
	settle(from_connection(connection));
}

static int explain_stay(const struct flow *flow, const char *obstacle, struct error *error)
{
	return error_set(error, -EOPNOTSUPP, "flow %" PRIu64 " stays where it is: %s", flow->id,
			 obstacle);
}

static void order_done(struct tcp_connection *connection)
{
	struct flow *flow = from_connection(connection);
	const char *failure = connection->order.failure;
	flow_move_done *done = flow->move_done;
	struct error error;

	if (flow->order == ORDERED_TO_MOVE && !failure)
		flow->worker = connection->order.worker;
	flow->order = NO_ORDER;
	flow->move_done = NULL;
	if (done && failure)
		explain_stay(flow, failure, &error);
	if (done)
		done(flow->move_context, failure ? &error : NULL);
	settle(flow);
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
	flow->worker = flows->control;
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

static struct flow *find_live(struct flows *flows, uint64_t id)
{
	list_for_each(struct flow, flow, &flows->all, in_flows)
		if (flow->id == id && flow_is_live(flow))
			return flow;
	return NULL;
}

int flows_set_path(struct flows *flows, uint64_t id, enum flow_path path, flow_move_done *done,
		   void *context, struct error *error)
{
	struct flow *flow = find_live(flows, id);

	if (!flow)
		return error_set(error, -ENOENT,
				 "there is no flow %" PRIu64 "; `nvmfxd status` lists them", id);
	if (!flow->connection.queue.qid)
		return explain_stay(flow, "it is an admin queue", error);
	if (flow->order != NO_ORDER)
		return error_set(error, -EBUSY,
				 "flow %" PRIu64 " is being moved or closed; try again", id);

	struct tcp_order *order = &flow->connection.order;
	const char *obstacle = path == FLOW_PATH_XDP ? placement_plan_lift(flow, order) : NULL;

	if (obstacle)
		return explain_stay(flow, obstacle, error);
	order->path = path == FLOW_PATH_XDP ? TO_XDP : TO_SOCKET;
	order->reason = "it was moved there";
	flow->move_done = done;
	flow->move_context = context;
	order_move(flow, flow->worker);
	return 0;
}
