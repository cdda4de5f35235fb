/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/methods/methods.h"

#include "daemon/drive/methods.h"
#include "daemon/mirrors/methods.h"
#include "daemon/move/move.h"
#include "daemon/subsystem_move/step.h"
#include "daemon/upgrade/upgrade.h"

#include <string.h>

static void get_methods(struct rpc_call *call, void *state);

static const struct rpc_param get_methods_params[] = {
	{"current", RPC_IS_FLAG},
	{"include_aliases", RPC_UNCHECKED},
	{0},
};

static const struct rpc_method own_methods[] = {
	{"rpc_get_methods", get_methods, get_methods_params, .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};

static const struct rpc_method *const method_tables[] = {
	own_methods,
	rpc_bdev_create_methods,
	rpc_bdev_query_methods,
	rpc_bdev_change_methods,
	rpc_mirror_methods,
	rpc_examine_methods,
	rpc_volume_store_methods,
	rpc_volume_methods,
	rpc_volume_query_methods,
	rpc_volume_transfer_methods,
	rpc_adopt_methods,
	rpc_drive_query_methods,
	rpc_drive_firmware_methods,
	rpc_drive_erase_methods,
	rpc_drive_raw_methods,
	rpc_transport_methods,
	rpc_subsystem_methods,
	rpc_auth_methods,
	rpc_address_methods,
	rpc_namespace_methods,
	rpc_ns_move_methods,
	rpc_connection_methods,
	rpc_daemon_methods,
	rpc_upgrade_methods,
	rpc_exports_methods,
	rpc_transaction_methods,
	rpc_drain_methods,
	rpc_subsystem_move_methods,
	rpc_departure_methods,
	rpc_arrival_methods,
	rpc_move_key_methods,
	rpc_steering_methods,
	rpc_feed_methods,
	rpc_capture_methods,
	rpc_log_methods,
	rpc_config_methods,
	rpc_framework_methods,
	rpc_no_effect_methods,
	rpc_statistics_methods,
	rpc_histogram_methods,
	rpc_slow_log_methods,
	rpc_trace_methods,
	NULL,
};

/* SPDK's clients take a target that still offers this method for one that has not started. */
static bool is_current(const struct rpc_method *method)
{
	return strcmp(method->name, "framework_start_init") != 0;
}

static void get_methods(struct rpc_call *call, void *state)
{
	json_object *names = json_object_new_array();
	bool only_current = json_get_flag(call->params, "current");

	(void)state;
	for (size_t i = 0; method_tables[i]; i++)
		for (const struct rpc_method *method = method_tables[i]; method->name; method++)
			if (!only_current || is_current(method))
				json_append(names, json_object_new_string(method->name));
	rpc_succeed(call, names);
}

void methods_append(struct rpc_method *table, const struct rpc_method *method)
{
	if (!method->name)
		return;
	while (table->name && strcmp(table->name, method->name) != 0)
		table++;
	if (!table->name)
		*table = *method;
}

void methods_register(void)
{
	rpc_bdev_create_methods_fill();
	rpc_bdev_change_methods_fill();
	rpc_register_methods(method_tables);
}
