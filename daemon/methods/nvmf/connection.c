/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK's methods that tell who is connected to a subsystem, and where. */
#include "daemon/methods/methods.h"
#include "daemon/methods/nvmf/nvmf.h"
#include "daemon/rpc/describe.h"
#include "daemon/steer/steering.h"
#include "daemon/steer/tcp_flow.h"
#include "nvme/target/host_keys.h"

#include <stdio.h>

struct query {
	const char *nqn;
	const struct target_subsystem *subsystem;
	json_object *list;
};

static const struct rpc_param query_params[] = {
	{"nqn", RPC_TEXT(struct query, nqn), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{0},
};

static bool begin(struct rpc_call *call, struct query *query)
{
	const struct target_subsystem *subsystem =
		rpc_find_subsystem(call, query->nqn, RPC_INVALID_PARAMS);

	if (!subsystem)
		return false;
	query->subsystem = subsystem;
	query->list = json_object_new_array();
	return true;
}

static void add_controller(void *context, const struct target_controller_summary *controller)
{
	const struct query *query = context;
	json_object *object = json_append(query->list, json_object_new_object());

	json_set_number(object, "cntlid", controller->cntlid);
	json_set_text(object, "cntrltype", query->subsystem->is_discovery ? "discovery" : "io");
	json_set_text(object, "hostnqn", controller->host_nqn);
	json_set(object, "hostid", rpc_new_uuid(controller->host_id));
	/* Despite the name, SPDK counts the admin queue too. */
	json_set_number(object, "num_io_qpairs", controller->io_queue_count + 1);
}

static void get_controllers(struct rpc_call *call, void *state)
{
	struct query *query = state;

	if (!begin(call, query))
		return;
	target_subsystem_visit_controllers(query->subsystem, add_controller, query);
	rpc_succeed(call, query->list);
}

/* Sets `auth`, if the queue has any to show, and corrects `state`. */
static void describe_authentication(json_object *qpair, const struct target_queue *queue)
{
	struct authentication_summary summary;

	if (!target_queue_describe_authentication(queue, &summary))
		return;
	if (!target_queue_is_ready(queue))
		json_set_text(qpair, "state", "authenticating");

	json_object *auth = json_set(qpair, "auth", json_object_new_object());

	json_set_text(auth, "state", summary.state);
	json_set_text(auth, "digest", summary.digest);
	json_set_text(auth, "dhgroup", summary.group);
}

static json_object *describe_qpair(const struct flow *flow)
{
	const struct target_queue *queue = flow->queue;
	struct target_queue_identity identity = target_queue_identify(queue);
	json_object *object = json_object_new_object();
	char thread[32] = "app_thread"; /* SPDK's word for the control thread */
	struct target_address peer;

	if (flow->worker != flow->flows->control)
		snprintf(thread, sizeof(thread), RPC_POLL_GROUP_FORMAT, flow->worker->index);
	address_from_socket(&peer, &flow->endpoints->peer);
	peer.transport = queue->listen_address.transport;
	json_set_number(object, "cntlid", identity.cntlid);
	json_set_number(object, "qid", queue->qid);
	json_set_text(object, "state", "enabled");
	json_set_text(object, "thread", thread);
	json_set_text(object, "hostnqn", identity.host_nqn);
	json_set(object, "listen_address", rpc_describe_address(&queue->listen_address));
	json_set(object, "peer_address", rpc_describe_address(&peer));
	describe_authentication(object, queue);
	if (flow_tls_suite(flow))
		json_set_text(object, "tls", flow_tls_suite(flow));
	return object;
}

static void get_qpairs(struct rpc_call *call, void *state)
{
	struct flows *flows = &server_steering(call->service->server)->flows;
	struct query *query = state;

	if (!begin(call, query))
		return;
	list_for_each(struct flow, flow, &flows->all, in_flows)
		if (target_queue_serves(flow->queue, query->subsystem))
			json_append(query->list, describe_qpair(flow));
	rpc_succeed(call, query->list);
}

static json_object *describe_listener(const struct target_subsystem *subsystem,
				      const struct target_listener *listener)
{
	json_object *object = json_object_new_object();

	json_set(object, "address", rpc_describe_address(&listener->address));
	if (listener->tls != LISTENER_TLS_PER_HOST)
		json_set_text(object, "nvmfx_tls", listener_tls_names[listener->tls]);
	if (!subsystem->reports_ana)
		return object;

	json_object *states = json_set(object, "ana_states", json_object_new_array());
	uint8_t forced = subsystem->forced_ana_state;

	if (!forced && target_is_drained(subsystem->target))
		forced = NVME_ANA_STATE_INACCESSIBLE;

	for (uint32_t i = 0; i < subsystem->ana_group_count; i++) {
		json_object *group = json_append(states, json_object_new_object());

		json_set_number(group, "ana_group", i + 1);
		json_set_text(group, "ana_state",
			      ana_state_name(forced ?: listener->ana_states[i]));
	}
	return object;
}

static void get_listeners(struct rpc_call *call, void *state)
{
	struct query *query = state;

	if (!begin(call, query))
		return;
	list_for_each(struct target_listener, listener, &query->subsystem->listeners, in_subsystem)
		json_append(query->list, describe_listener(query->subsystem, listener));
	rpc_succeed(call, query->list);
}

#define QUERY query_params, RPC_NVMF_STATE(struct query)

const struct rpc_method rpc_connection_methods[] = {
	{"nvmf_subsystem_get_controllers", get_controllers, QUERY},
	{"nvmf_subsystem_get_qpairs", get_qpairs, QUERY},
	{"nvmf_subsystem_get_listeners", get_listeners, QUERY},
	{0},
};
