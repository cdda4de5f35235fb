/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/tcp_flow.h"

#include "daemon/net/filtering/conntrack.h"
#include "daemon/net/socket_option.h"
#include "daemon/steer/lift_plan.h"
#include "daemon/steer/pause.h"
#include "daemon/steer/wanted_path.h"
#include "daemon/transport/tcp/secure_channel.h"
#include "daemon/transport/tcp/upgrade.h"
#include "nvme/support/cache_lines.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool changes_interfaces(const struct flow *flow, const struct lift_plan *plan)
{
	const struct route *old = &flow->route, *new = &plan->route;

	return plan->arrival_ifindex != flow->arrival_ifindex || new->device != old->device ||
	       new->ifindex != old->ifindex ||
	       memcmp(new->frame.vlans, old->frame.vlans, sizeof(new->frame.vlans)) != 0;
}

static void adopt_plan(struct flow *flow, const struct lift_plan *plan)
{
	struct nvme_tcp_control_op *op = &flow_tcp_connection(flow)->control_op;

	op->attachment = plan->outbound;
	op->route = flow->route = plan->route;
	flow->arrival_ifindex = plan->arrival_ifindex;
}

static const char *post_move(struct flow *flow, const struct flow_move *move)
{
	struct nvme_tcp_connection *connection = flow_tcp_connection(flow);
	struct nvme_tcp_control_op *op = &connection->control_op;

	op->worker = move->worker ? move->worker : flow->worker;
	op->path = move->path == TO_XDP && flow_is_lifted(flow) ? KEEP_PATH : move->path;
	op->reason = move->reason;
	op->only_if_healthy = move->is_automatic;
	if (op->path == TO_XDP && flow->flows->pause)
		return "the daemon is being upgraded";
	if (op->path == TO_XDP) {
		struct lift_plan plan;

		if (flow->flows->fast_path)
			fast_path_resume(flow->flows->fast_path);

		const char *obstacle = lift_plan_make(flow, &plan);

		flow->has_no_lift_plan = obstacle;
		/* No control operation is under way, so the worker is not writing this. */
		if (obstacle && !wanted_path_socket_reason(flow))
			connection->stream.socket_reason = obstacle;
		if (obstacle)
			return obstacle;
		/* The firewall may treat the flow differently on other interfaces. */
		if (changes_interfaces(flow, &plan))
			connection->stream.rules_changed = true;
		adopt_plan(flow, &plan);
	}
	nvme_tcp_connection_post_move(connection, flow->worker);
	return NULL;
}

static void post_close(struct flow *flow, uint64_t linger)
{
	struct nvme_tcp_connection *connection = flow_tcp_connection(flow);

	connection->control_op.linger = linger;
	nvme_tcp_connection_post_close(connection, flow->worker);
}

static void free_flow(struct flow *flow)
{
	nvme_tcp_connection_destroy(flow_tcp_connection(flow));
	free(container_of(flow, struct tcp_flow, flow));
}

static struct flow *from_connection(struct nvme_tcp_connection *connection)
{
	return &container_of(connection, struct tcp_flow, connection)->flow;
}

static struct tcp_flow *tcp_flow_of(const struct flow *flow)
{
	return container_of(flow, struct tcp_flow, flow);
}

static bool are_twins(const struct flow *flow, const struct flow *other)
{
	return memcmp(&flow->key, &other->key, sizeof(flow->key)) == 0 && flow_is_tcp(other) &&
	       flow->endpoints->options.ifindex != other->endpoints->options.ifindex;
}

static void find_twins(struct flow *flow)
{
	flow->flows->has_had_bound_flow |= flow->endpoints->options.ifindex != 0;
	if (!flow->flows->has_had_bound_flow)
		return;
	list_for_each(struct flow, other, &flow->flows->all, in_flows) {
		if (!are_twins(flow, other) || other->has_finished)
			continue;
		tcp_flow_of(flow)->twins++;
		tcp_flow_of(other)->twins++;
		/* It may have been lifted while this one waited to be accepted. */
		if (flow_is_live_io(other))
			flow_move(other,
				  &(struct flow_move){.path = TO_SOCKET,
						      .reason = tcp_flow_twin_obstacle(other),
						      .is_automatic = true});
	}
}

static void leave_twins(struct flow *flow)
{
	if (!tcp_flow_of(flow)->twins)
		return;
	list_for_each(struct flow, other, &flow->flows->all, in_flows) {
		if (!are_twins(flow, other) || other->has_finished)
			continue;
		tcp_flow_of(other)->twins--;
		other->needs_review = true;
		/* They shared an entry, so XDP must see it afresh. */
		if (!other->has_ended && (!other->is_connected || other->queue->qid))
			xdp_program_watch(&flow->flows->fast_path->shared.program, &other->key);
	}
}

static void stop_watching(const struct flow *flow)
{
	if (flow->flows->fast_path)
		xdp_program_unwatch(&flow->flows->fast_path->shared.program, &flow->key);
}

static void update_tap(struct flow *flow)
{
	const struct flow_tap *tap = flow->flows->tap;

	flow_tcp_connection(flow)->stream.tap =
		tap && flow_is_live(flow) && tap->matches(tap, flow) ? tap->tap : NULL;
}

void tcp_flows_set_tap(struct flows *flows, const struct flow_tap *tap)
{
	flows->tap = tap;
	list_for_each(struct flow, flow, &flows->all, in_flows)
		if (flow_is_tcp(flow))
			update_tap(flow);
}

static void place(struct flow *flow)
{
	struct nvme_tcp_connection *connection = flow_tcp_connection(flow);
	struct nvme_tcp_control_op *op = &connection->control_op;
	struct lift_plan plan;

	op->worker = flow->flows->place(flow, flow->queue);
	flow_set_destination(flow, op->worker);
	flow->flows->io_queues_so_far[op->worker->index]++;
	op->reason = wanted_path_socket_reason(flow) ?: lift_plan_make(flow, &plan);
	op->path = op->reason ? TO_SOCKET : TO_XDP;
	if (!op->reason)
		adopt_plan(flow, &plan);
	flow->control_op = FLOW_OP_PLACE;
	nvme_tcp_connection_post_move(connection, flow->worker);
}

static void connected(struct nvme_tcp_connection *connection)
{
	struct flow *flow = from_connection(connection);

	flow_note_connected(flow);
	update_tap(flow);
	if (!connection->queue.qid)
		stop_watching(flow);
	else if (flows_are_paused(flow->flows)) /* the end of its Connect has come only now */
		flow_close(flow);
	else if (flow->control_op == FLOW_OP_NONE) /* or else it is being closed */
		place(flow);
}

const char *flow_tls_suite(const struct flow *flow)
{
	const struct secure_channel *tls =
		flow_is_tcp(flow) ? flow_tcp_connection(flow)->tls : NULL;

	return tls ? tls_suite_name(tls->identity.hash) : NULL;
}

void tcp_flow_renew_conntrack(struct flow *flow)
{
	conntrack_keep(flow->flows->packet_rules.conntrack, flow->endpoints,
		       CONNTRACK_LIFTED_SECONDS);
	flow->conntrack_due =
		flow->flows->control->loop.now + CONNTRACK_LIFTED_SECONDS * SECOND / 2;
}

static void ended(struct nvme_tcp_connection *connection)
{
	struct flow *flow = from_connection(connection);

	if (flow_is_lifted(flow))
		conntrack_keep(flow->flows->packet_rules.conntrack, flow->endpoints,
			       CONNTRACK_ENDED_SECONDS);
	stop_watching(flow);
	flow_note_ended(flow);
}

static void finished(struct nvme_tcp_connection *connection)
{
	leave_twins(from_connection(connection));
	flow_note_finished(from_connection(connection));
}

static void control_op_done(struct nvme_tcp_connection *connection)
{
	struct flow *flow = from_connection(connection);
	const struct nvme_tcp_control_op *op = &connection->control_op;

	if (flow->control_op == FLOW_OP_PARK) {
		flow_note_park_op_done(flow);
		return;
	}
	if (flow->control_op != FLOW_OP_CLOSE && !op->failure) {
		flow->worker = op->worker;
		if (op->path == TO_XDP && !flow->has_ended && flow_is_lifted(flow))
			tcp_flow_renew_conntrack(flow);
		if (!flow->has_ended)
			flow->flows->moved(flow);
	}
	flow_note_op_done(flow, op->failure);
}

static void disconnect(struct nvme_tcp_connection *connection)
{
	flow_close(from_connection(connection));
}

static struct tcp_flow *allocate(struct flows *flows, const struct nvme_tcp_options *options)
{
	static const struct flow_operations operations = {NULL, post_move, post_close, free_flow};
	static const struct nvme_tcp_connection_events events = {connected, ended, finished,
								 control_op_done, disconnect};
	struct tcp_flow *tcp = cache_lines_alloc_zeroed(sizeof(*tcp));

	if (!tcp)
		return NULL;

	struct nvme_tcp_connection *connection = &tcp->connection;

	connection->options = options;
	connection->control = flows->control;
	connection->handshaker = &flows->handshaker;
	connection->events = &events;
	tcp->flow = (struct flow){
		.operations = &operations,
		.queue = &connection->queue,
		.peer = connection->peer,
		.endpoints = &connection->stream.endpoints,
		.commands = &connection->commands,
		.bytes = connection->bytes,
	};
	return tcp;
}

int tcp_flow_accept(struct flows *flows, const struct nvme_tcp_options *options, int fd,
		    const struct target_address *listen_address, const struct endpoints *endpoints)
{
	struct tcp_flow *tcp = allocate(flows, options);
	int result = tcp ? nvme_tcp_connection_open(&tcp->connection, flows->target, fd,
						    listen_address, endpoints)
			 : -ENOMEM;

	if (result < 0) {
		free(tcp);
		return result;
	}
	flows_add(flows, &tcp->flow);
	if (flows->fast_path) {
		tcp->connection.stream.sample.is_wanted = true;
		fast_path_resume(flows->fast_path);
		set_option(fd, SOL_SOCKET, SO_DETACH_FILTER, 0); /* the listener's */
		xdp_program_watch(&flows->fast_path->shared.program, &tcp->flow.key);
		find_twins(&tcp->flow);
	}
	return 0;
}

struct flow *tcp_flow_load(struct flows *flows, const struct nvme_tcp_options *options,
			   struct parcel_node *connection, struct error *error)
{
	struct tcp_flow *tcp = allocate(flows, options);

	if (!tcp) {
		error_set(error, -ENOMEM, "out of memory for a connection");
		return NULL;
	}
	if (nvme_tcp_connection_load(&tcp->connection, flows->target, connection, error) < 0)
		return NULL; /* NOLINT(clang-analyzer-unix.Malloc): the process ends */
	flows_add(flows, &tcp->flow);
	tcp->flow.control_op = FLOW_OP_PARK;
	tcp->flow.is_parked = true;
	if (flows->fast_path)
		find_twins(&tcp->flow);
	return &tcp->flow;
}
