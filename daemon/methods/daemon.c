/* SPDX-License-Identifier: BSD-3-Clause */
/* nvmfx_get_status and nvmfx_stop. */
#include "daemon/mdns/mdns.h"
#include "daemon/methods/methods.h"
#include "daemon/methods/steering.h"
#include "daemon/methods/volume_report.h"
#include "daemon/mirrors/summary.h"
#include "daemon/progress/list.h"
#include "daemon/rpc/names.h"
#include "daemon/state/pending.h"
#include "daemon/steer/steering.h"
#include "daemon/subsystem_move/report.h"
#include "nvme/bdev/core/health.h"
#include "nvme/target/access.h"

#include <unistd.h>

static void add_interface(json_object *interfaces, const struct xdp_interface *nic)
{
	const struct xdp_report *report = &nic->report;
	json_object *interface = json_append(interfaces, json_object_new_object());
	const struct xdp_shortfall *shortfall = &report->shortfall;
	bool is_off = report->mode == XDP_MODE_OFF;

	json_set_text(interface, "name", nic->name);
	json_set_text(interface, "master", *nic->role.master ? nic->role.master : NULL);
	json_set_flag(interface, "active", !nic->role.is_idle);
	json_set_text(interface, "xdp_mode", is_off ? "off" : xdp_mode_names[report->mode]);
	json_set_text(interface, "transmit", is_off ? NULL : xdp_transmit_names[report->transmit]);
	json_set_flag(interface, "zero_copy", report->zero_copy);
	json_set_flag(interface, "multi_buffer", report->multi_buffer);
	json_set_flag(interface, "sends_from_buffers", report->sends_from_buffers);
	json_set_flag(interface, "checksum_offload", report->checksum_offload);
	json_set_number(interface, "rx_queues", report->rx_queues);
	json_set_number(interface, "mtu", report->mtu);
	json_set_flag(interface, "busy_poll", report->busy_poll);
	json_set_number(interface, "dedicated_queues", report->dedicated_queues);
	json_set_number(interface, "sockets", report->sockets);
	json_set_text(interface, "reason", *shortfall->reason ? shortfall->reason : NULL);
	json_set_text(interface, "command", *shortfall->command ? shortfall->command : NULL);
}

static void add_counter(void *counters, const char *name, uint64_t value)
{
	json_set_number(counters, name, value);
}

static void add_state(json_object *status, const struct state *state)
{
	const struct error *failure = store_failure(state->store);

	json_set_text(status, "state_directory",
		      *state->directory.path ? state->directory.path : NULL);
	json_set_text(status, "state_error", failure ? failure->text : NULL);
	if (*state->config_file)
		json_set_text(status, "config_file", state->config_file);
	json_set(status, "pending", pending_describe(state));
}

static json_object *list_failed_bdevs(struct server *server)
{
	json_object *names = json_object_new_array();

	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(server)), in_set)
		if (bdev_has_failed(bdev))
			json_append(names, json_object_new_string(bdev->name));
	return names;
}

static void get_status(struct rpc_call *call, void *state)
{
	const struct server_options *options = call->service->options;
	struct server *server = call->service->server;
	const struct fast_path *fast_path = server_steering(server)->flows.fast_path;
	json_object *status = json_object_new_object();

	(void)state;
	json_set_text(status, "version", NVMFX_VERSION);
	json_set_number(status, "pid", getpid());

	json_object *cores = json_set(status, "cores", json_object_new_array());
	json_object *interfaces = json_set(status, "interfaces", json_object_new_array());

	for (unsigned i = 0; i < options->core_count; i++)
		json_append(cores, json_object_new_uint64(options->cores[i]));
	for (unsigned i = 0; fast_path && i < fast_path->interface_count; i++)
		if (!fast_path->interfaces[i].is_retired)
			add_interface(interfaces, &fast_path->interfaces[i]);
	server_report_counters(server, add_counter,
			       json_set(status, "counters", json_object_new_object()));
	json_set(status, "flows", rpc_describe_flows(server));
	json_set_flag(status, "drained", target_is_drained(server_target(server)));
	json_set(status, "subsystem_moves", subsystem_moves_report(call->service));
	json_set(status, "failed_bdevs", list_failed_bdevs(server));
	json_set(status, "stores", volume_report_stores(call->service));
	json_set(status, "mirrors", mirror_summaries(call->service));
	json_set(status, "progress", progress_list(call->service));
	if (options->has_discovery_port)
		json_set_number(status, "discovery_port", NVME_DISC_IP_PORT);
	if (server_mdns(server))
		json_set(status, "mdns", mdns_describe(server_mdns(server)));
	if (call->service->state)
		add_state(status, call->service->state);
	rpc_succeed(call, status);
}

static void stop(struct rpc_call *call, void *state)
{
	(void)state;
	rpc_service_request_stop(call->service);
	rpc_succeed_with_true(call);
}

const struct rpc_method rpc_daemon_methods[] = {
	{"nvmfx_get_status", get_status, rpc_no_params, .bad_params_code = RPC_INVALID_PARAMS},
	{"nvmfx_stop", stop, rpc_no_params, .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
