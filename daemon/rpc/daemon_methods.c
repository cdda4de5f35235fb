/* SPDX-License-Identifier: BSD-3-Clause */
/* Our own methods, nvmfx_*. */
#include "daemon/rpc/call.h"
#include "daemon/rpc/names.h"
#include "nvme/support/parse.h"

#include <unistd.h>

const char *const xdp_mode_names[] = {
	[XDP_MODE_AUTO] = "auto",
	[XDP_MODE_NATIVE] = "native",
	[XDP_MODE_GENERIC] = "generic",
	NULL,
};

const char *const xdp_transmit_names[] = {
	[XDP_TRANSMIT_AUTO] = "auto",
	[XDP_TRANSMIT_RING] = "ring",
	[XDP_TRANSMIT_SUPER_FRAMES] = "super-frames",
	NULL,
};

const char *const flow_path_names[] = {
	[FLOW_PATH_SOCKET] = "socket",
	[FLOW_PATH_XDP] = "xdp",
	NULL,
};

static void add_interface(json_object *interfaces, const struct interface_report *report)
{
	json_object *interface = json_append(interfaces, json_object_new_object());

	json_set_text(interface, "name", report->name);
	json_set_text(interface, "xdp_mode", xdp_mode_names[report->mode]);
	json_set_text(interface, "transmit", xdp_transmit_names[report->transmit]);
	json_set_flag(interface, "zero_copy", report->zero_copy);
	json_set_flag(interface, "multi_buffer", report->multi_buffer);
	json_set_number(interface, "rx_queues", report->rx_queues);
	json_set_number(interface, "mtu", report->mtu);
}

static void add_counter(void *counters, const char *name, uint64_t value)
{
	json_set_number(counters, name, value);
}

static void add_flow(void *flows, const struct flow_report *report)
{
	json_object *flow = json_append(flows, json_object_new_object());

	json_set_number(flow, "id", report->id);
	json_set_text(flow, "peer", report->peer);
	json_set_text(flow, "local", report->local);
	json_set_text(flow, "host_nqn", report->identity.host_nqn);
	json_set_text(flow, "subsystem_nqn", report->identity.subsystem_nqn);
	json_set_number(flow, "cntlid", report->identity.cntlid);
	json_set_number(flow, "qid", report->qid);
	json_set(flow, "core", report->core < 0 ? NULL : json_object_new_int(report->core));
	json_set_text(flow, "path", flow_path_names[report->path]);
	json_set_text(flow, "reason", report->reason);
	json_set_number(flow, "commands", report->commands);
}

static void get_status(struct rpc_call *call, void *state)
{
	const struct server_options *options = call->service->options;
	struct server *server = call->service->server;
	json_object *status = json_object_new_object();
	struct interface_report report;

	(void)state;
	json_set_text(status, "version", NVMFX_VERSION);
	json_set_number(status, "pid", getpid());

	json_object *cores = json_set(status, "cores", json_object_new_array());
	json_object *interfaces = json_set(status, "interfaces", json_object_new_array());

	for (unsigned i = 0; i < options->core_count; i++)
		json_append(cores, json_object_new_uint64(options->cores[i]));
	for (unsigned i = 0; server_report_interface(server, i, &report); i++)
		add_interface(interfaces, &report);
	server_report_counters(server, add_counter,
			       json_set(status, "counters", json_object_new_object()));
	server_report_flows(server, add_flow, json_set(status, "flows", json_object_new_array()));
	rpc_succeed(call, status);
}

struct flow_move {
	uint64_t id;
	const char *path;
};

static const struct rpc_param move_flow_params[] = {
	{"id", RPC_NUMBER(struct flow_move, id), .required = true},
	{"path", RPC_TEXT(struct flow_move, path), .required = true},
	{0},
};

static void flow_moved(void *call, const struct error *failure)
{
	if (failure)
		rpc_fail(call, failure->code, "%s", failure->text);
	else
		rpc_succeed_with_true(call);
}

static void move_flow(struct rpc_call *call, void *state)
{
	const struct flow_move *move = state;
	struct error error;
	int path = parse_choice(move->path, flow_path_names, &error);

	if (path < 0)
		rpc_fail(call, RPC_INVALID_PARAMS, "path: %s", error.text);
	else if (server_set_flow_path(call->service->server, move->id, path, flow_moved, call,
				      &error) < 0)
		flow_moved(call, &error);
}

static void stop(struct rpc_call *call, void *state)
{
	(void)state;
	rpc_service_request_stop(call->service);
	rpc_succeed_with_true(call);
}

static const struct rpc_param no_params[] = {{0}};

const struct rpc_method rpc_daemon_methods[] = {
	{"nvmfx_get_status", get_status, no_params, .bad_params_code = RPC_INVALID_PARAMS},
	{"nvmfx_move_flow", move_flow, move_flow_params, sizeof(struct flow_move),
	 .bad_params_code = RPC_INVALID_PARAMS},
	{"nvmfx_stop", stop, no_params, .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
