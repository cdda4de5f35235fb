/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods behind steerctl. */
#include "daemon/methods/steering.h"

#include "daemon/methods/methods.h"
#include "daemon/nic/topology.h"
#include "daemon/rpc/names.h"
#include "daemon/steer/lift_plan.h"
#include "daemon/steer/rdma_flow.h"
#include "daemon/steer/steering.h"
#include "daemon/steer/wanted_path.h"
#include "nvme/support/log.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>

static struct steering *steering_of(const struct rpc_call *call)
{
	return server_steering(call->service->server);
}

static void set_fraction(json_object *object, const char *key, double value)
{
	char text[32];

	snprintf(text, sizeof(text), "%.3f", value);
	json_set(object, key, json_object_new_double_s(value, text));
}

static void describe_choice(json_object *object, const struct flow *flow, const char *reason)
{
	static const char *const chooser_names[] = {[PATH_BY_DEFAULT] = "default",
						    [PATH_BY_MEASUREMENT] = "measured",
						    [PATH_BY_OPTION] = "option",
						    [PATH_BY_PIN] = "pin",
						    [PATH_BY_MOVE] = "move"};
	const struct path_choice *choice = &flow->choice;
	json_object *measured = choice->speed > 0 ? json_object_new_object() : NULL;
	char text[160];

	if (measured) {
		set_fraction(measured, "socket_speed", choice->speed);
		set_fraction(measured, "socket_cost", choice->cost);
	}
	if (measured && reason == wanted_path_measured_reason) {
		snprintf(text, sizeof(text),
			 "%s: %.2f times the I/O, at %.2f times the worker's time for each", reason,
			 choice->speed, choice->cost);
		reason = text;
	}
	json_set_text(object, "reason", reason);
	json_set_text(object, "path_by",
		      flow->queue->qid && flow->flows->fast_path
			      ? chooser_names[wanted_path_chooser(flow)]
			      : NULL);
	json_set(object, "measured", measured);
}

static void describe_tcp_path(json_object *object, const struct flow *flow)
{
	const struct stream *stream = &flow_tcp_connection(flow)->stream;
	const struct arrival arrival = flow_arrival(flow);
	const char *reason = stream->socket_reason;
	uint32_t receive_window = stream->receive_window;

	json_set_text(object, "interface",
		      arrival.interface ? arrival.interface->attachment.name : NULL);
	json_set(object, "rx_queue",
		 arrival.interface ? json_object_new_uint64(arrival.queue) : NULL);
	json_set_text(object, "path", flow_path_names[reason ? FLOW_PATH_SOCKET : FLOW_PATH_XDP]);
	describe_choice(object, flow, reason);
	json_set_number(object, "rtt_us", stream->rtt_us);
	json_set_number(object, "retransmits", stream->retransmits);
	json_set_number(object, "congestion_window", stream->congestion_window);
	json_set_number(object, "send_window", stream->send_window);
	json_set(object, "receive_window",
		 receive_window == TCP_WINDOW_UNKNOWN ? NULL
						      : json_object_new_uint64(receive_window));
}

static void describe_rdma_path(json_object *object, const struct rdma_connection *connection)
{
	static const char *const tcp_only[] = {
		"rx_queue",	     "reason",	    "path_by",
		"measured",	     "rtt_us",	    "retransmits",
		"congestion_window", "send_window", "receive_window"};

	json_set_text(object, "interface", connection->device_name);
	json_set_text(object, "path", "rdma");
	json_set_flag(object, "shared_receives", connection->shares_receives);
	for (size_t i = 0; i < ARRAY_SIZE(tcp_only); i++)
		json_set(object, tcp_only[i], NULL);
}

static json_object *describe_flow(const struct loads *loads, const struct flow *flow)
{
	static const char *const placed_by_names[] = {
		[PLACED_BY_POLICY] = "policy", [PLACED_BY_PIN] = "pin", [PLACED_BY_MOVE] = "move"};
	const struct target_queue_identity identity = target_queue_identify(flow->queue);
	json_object *object = json_object_new_object();
	int core = flow->worker->core;
	double latency = loads_flow_latency(loads, flow);
	char local[ADDRESS_TEXT_SIZE];

	json_set_number(object, "id", flow->id);
	json_set_text(object, "peer", flow->peer);
	json_set_text(object, "local", address_format(&flow->queue->local_address, local));
	json_set_text(object, "host_nqn", identity.host_nqn);
	json_set_text(object, "subsystem_nqn", identity.subsystem_nqn);
	json_set_number(object, "cntlid", identity.cntlid);
	json_set_number(object, "qid", flow->queue->qid);
	json_set(object, "core", core == WORKER_NO_CORE ? NULL : json_object_new_int(core));
	if (flow_is_tcp(flow))
		describe_tcp_path(object, flow);
	else
		describe_rdma_path(object, flow_rdma_connection(flow));
	json_set_text(object, "tls", flow_tls_suite(flow));
	json_set_text(object, "placed_by",
		      flow->queue->qid ? placed_by_names[flow->placed_by] : NULL);
	json_set_number(object, "commands", counter_read(flow->commands));
	json_set_number(object, "iops", (uint64_t)flow->load.iops);
	if (isnan(latency))
		json_set(object, "latency_us", NULL);
	else
		set_fraction(object, "latency_us", latency / MICROSECOND);
	return object;
}

json_object *rpc_describe_flows(struct server *server)
{
	const struct steering *steering = server_steering(server);
	json_object *flows = json_object_new_array();

	list_for_each(struct flow, flow, &steering->flows.all, in_flows)
		if (flow_is_live(flow))
			json_append(flows, describe_flow(&steering->loads, flow));
	return flows;
}

static void get_flows(struct rpc_call *call, void *state)
{
	(void)state;
	rpc_succeed(call, rpc_describe_flows(call->service->server));
}

static json_object *describe_latency(const struct loads *loads, unsigned worker)
{
	if (!loads_latency(loads, worker, 50))
		return NULL;

	json_object *object = json_object_new_object();

	set_fraction(object, "p50", (double)loads_latency(loads, worker, 50) / MICROSECOND);
	set_fraction(object, "p99", (double)loads_latency(loads, worker, 99) / MICROSECOND);
	set_fraction(object, "p999", (double)loads_latency(loads, worker, 99.9) / MICROSECOND);
	return object;
}

static void get_cores(struct rpc_call *call, void *state)
{
	const struct steering *steering = steering_of(call);
	unsigned flow_counts[MAX_WORKERS + 1] = {0};
	json_object *cores = json_object_new_array();

	(void)state;
	list_for_each(struct flow, flow, &steering->flows.all, in_flows)
		flow_counts[flow->worker->index] += flow_is_live(flow);
	for (unsigned i = 0; i < steering->flows.worker_count; i++) {
		const struct worker *worker = &steering->flows.workers[i];
		json_object *core = json_append(cores, json_object_new_object());
		int node = topology_core_node(worker->core);

		json_set_number(core, "core", worker->core);
		json_set(core, "numa_node",
			 node == NUMA_NODE_UNKNOWN ? NULL : json_object_new_int(node));
		json_set_number(core, "flows", flow_counts[i]);
		set_fraction(core, "load", steering->loads.workers[i].load);
		json_set_number(core, "iops", (uint64_t)steering->loads.workers[i].iops);
		json_set_number(core, "commands", worker_commands(worker));
		json_set(core, "latency_us", describe_latency(&steering->loads, i));
	}
	rpc_succeed(call, cores);
}

struct request {
	uint64_t id;
	uint32_t core;
	const char *path, *match, *name;
	bool optional;
};

static void fail_with(struct rpc_call *call, const struct error *error)
{
	rpc_fail(call, error->code == -EINVAL ? RPC_INVALID_PARAMS : error->code, "%s",
		 error->text);
}

static void flow_moved(void *call, const struct error *failure)
{
	if (failure)
		fail_with(call, failure);
	else
		rpc_succeed_with_true(call);
}

static int parse_path(const struct request *request, enum path_wish *path, struct error *error)
{
	int index = request->path ? parse_choice(request->path, path_wish_names, error)
				  : PATH_WISH_AUTO;

	*path = MAX(index, 0);
	return index < 0 ? error_prefix(error, "path") : 0;
}

static int start_move(struct rpc_call *call, const struct request *request, struct error *error)
{
	struct worker *worker = NULL;
	enum path_wish path;

	if (parse_path(request, &path, error) < 0)
		return error->code;
	if (json_get(call->params, "core") &&
	    !(worker = steering_find_worker(steering_of(call), request->core, error)))
		return error->code;
	if (!worker && !request->path)
		return error_set(error, -EINVAL, "a move needs a core, a path or both");
	return steering_move(steering_of(call), request->id, worker, request->path ? &path : NULL,
			     flow_moved, call, error);
}

static void move_flow(struct rpc_call *call, void *state)
{
	struct error error;

	if (start_move(call, state, &error) < 0)
		fail_with(call, &error);
}

static void reply_with_count(void *call, unsigned moved)
{
	json_object *result = json_object_new_object();

	json_set_number(result, "moved", moved);
	rpc_succeed(call, result);
}

static void reply_with_true(void *call, unsigned moved)
{
	(void)moved;
	rpc_succeed_with_true(call);
}

/* Keeps a pin to a core without a worker. Like any pin, it replaces one with the same match. */
static void add_idle_pin(struct rpc_call *call, const struct request *request, enum path_wish path,
			 const struct error *why)
{
	struct error error;

	if (!pins_set(server_idle_pins(call->service->server), request->match, request->core, path,
		      &error)) {
		fail_with(call, &error);
		return;
	}
	if (!call->service->options->is_dry_run)
		log_warning("the pin of %s is kept, and has no effect: %s", request->match,
			    why->text);
	if (steering_unpin(steering_of(call), request->match, reply_with_count, call, &error) < 0)
		reply_with_count(call, 0);
}

static void pin(struct rpc_call *call, void *state)
{
	const struct request *request = state;
	struct error error = {.code = -ENOENT};
	bool has_core = json_get(call->params, "core");
	struct worker *worker = NULL;
	enum path_wish path;

	if (parse_path(request, &path, &error) < 0) {
		fail_with(call, &error);
		return;
	}
	if (!has_core && path == PATH_WISH_AUTO) {
		rpc_fail(call, RPC_INVALID_PARAMS,
			 "a pin needs a core, a path (xdp or socket) or both");
		return;
	}
	if (has_core && steering_of(call)->flows.worker_count)
		worker = steering_find_worker(steering_of(call), request->core, &error);
	if (has_core && !worker) {
		if (request->optional && request->core != PIN_ANY_WORKER)
			add_idle_pin(call, request, path, &error);
		else
			fail_with(call, &error);
		return;
	}
	pins_remove(server_idle_pins(call->service->server), request->match, &error);
	if (steering_pin(steering_of(call), request->match, worker, path, reply_with_count, call,
			 &error) < 0)
		fail_with(call, &error);
}

static void unpin(struct rpc_call *call, void *state)
{
	const struct request *request = state;
	struct error error;

	if (pins_remove(server_idle_pins(call->service->server), request->match, &error) == 0)
		rpc_succeed_with_true(call);
	else if (steering_unpin(steering_of(call), request->match, reply_with_true, call, &error) <
		 0)
		fail_with(call, &error);
}

static void rebalance(struct rpc_call *call, void *state)
{
	struct error error;

	(void)state;
	if (steering_rebalance(steering_of(call), reply_with_count, call, &error) < 0)
		fail_with(call, &error);
}

static void set_policy(struct rpc_call *call, void *state)
{
	const struct request *request = state;
	struct error error;
	int policy = parse_choice(request->name, placement_policy_names, &error);

	if (policy < 0) {
		rpc_fail(call, RPC_INVALID_PARAMS, "policy: %s", error.text);
		return;
	}
	steering_set_policy(steering_of(call), policy);
	rpc_succeed_with_true(call);
}

static void get_policy(struct rpc_call *call, void *state)
{
	struct steering *steering = steering_of(call);
	json_object *result = json_object_new_object();

	(void)state;
	json_set_text(result, "policy", placement_policy_names[steering->policy]);

	json_object *pins = json_set(result, "pins", json_object_new_array());

	steering_count_pinned_flows(steering);
	list_for_each(struct pin, rule, &steering->pins.all, in_pins) {
		json_object *object = json_append(pins, json_object_new_object());

		json_set_text(object, "match", rule->match);
		json_set(object, "core",
			 rule->worker == PIN_ANY_WORKER
				 ? NULL
				 : json_object_new_int(steering->flows.workers[rule->worker].core));
		if (rule->path != PATH_WISH_AUTO)
			json_set_text(object, "path", path_wish_names[rule->path]);
		json_set_number(object, "flows", rule->flow_count);
	}
	rpc_succeed(call, result);
}

static const struct rpc_param move_params[] = {
	{"id", RPC_NUMBER(struct request, id), .required = true},
	{"core", RPC_NUMBER(struct request, core)},
	{"path", RPC_TEXT(struct request, path)},
	{0},
};

static const struct rpc_param pin_params[] = {
	{"match", RPC_TEXT(struct request, match), .required = true},
	{"core", RPC_NUMBER(struct request, core)},
	{"path", RPC_TEXT(struct request, path)},
	{"optional", RPC_FLAG(struct request, optional)},
	{0},
};

static const struct rpc_param unpin_params[] = {
	{"match", RPC_TEXT(struct request, match), .required = true},
	{0},
};

static const struct rpc_param policy_params[] = {
	{"name", RPC_TEXT(struct request, name), .required = true},
	{0},
};

#define METHOD(name, handler, params)                                                              \
	{                                                                                          \
		name, handler, params, sizeof(struct request),                                     \
			.bad_params_code = RPC_INVALID_PARAMS                                      \
	}

const struct rpc_method rpc_steering_methods[] = {
	METHOD("nvmfx_get_flows", get_flows, rpc_no_params),
	METHOD("nvmfx_get_cores", get_cores, rpc_no_params),
	METHOD("nvmfx_move_flow", move_flow, move_params),
	METHOD("nvmfx_pin", pin, pin_params),
	METHOD("nvmfx_unpin", unpin, unpin_params),
	METHOD("nvmfx_rebalance", rebalance, rpc_no_params),
	METHOD("nvmfx_set_policy", set_policy, policy_params),
	METHOD("nvmfx_get_policy", get_policy, rpc_no_params),
	{0},
};
