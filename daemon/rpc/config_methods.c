/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods behind `spdk-rpc save_config`, `spdk-rpc load_config` and `steerctl save`. */
#include "daemon/config/snapshot.h"

#include <string.h>

struct request {
	const char *name;
	uint32_t version;
};

static void get_sections(struct rpc_call *call, void *state)
{
	json_object *list = json_object_new_array();

	(void)state;
	for (const struct snapshot_section *section = snapshot_sections; section->name; section++) {
		json_object *object = json_append(list, json_object_new_object());
		json_object *dependencies = json_object_new_array();

		if (section->depends_on)
			json_append(dependencies, json_object_new_string(section->depends_on));
		json_set_text(object, "subsystem", section->name);
		json_set(object, "depends_on", dependencies);
	}
	rpc_succeed(call, list);
}

/* Ends the call, and takes `result`, if it fails. */
static bool describe(struct rpc_call *call, const struct snapshot_section *section,
		     json_object *calls, json_object *result)
{
	struct error error;

	if (section->describe(call->service, calls, &error) == 0)
		return true;
	json_object_put(result);
	rpc_fail(call, RPC_INTERNAL_ERROR, "%s", error.text);
	return false;
}

static void get_section(struct rpc_call *call, void *state)
{
	const struct request *request = state;
	const struct snapshot_section *section = snapshot_sections;

	while (section->name && strcmp(section->name, request->name) != 0)
		section++;
	if (!section->name) {
		rpc_fail(call, RPC_INVALID_PARAMS,
			 "Subsystem '%.100s' not found; framework_get_subsystems lists them",
			 request->name);
		return;
	}

	json_object *calls = json_object_new_array();

	if (describe(call, section, calls, calls))
		rpc_succeed(call, calls);
}

/* In one call, so that no change falls between two sections. */
static void get_config(struct rpc_call *call, void *state)
{
	json_object *root = json_object_new_object();
	json_object *list = json_set(root, "subsystems", json_object_new_array());

	(void)state;
	for (const struct snapshot_section *section = snapshot_sections; section->name; section++) {
		json_object *object = json_append(list, json_object_new_object());

		json_set_text(object, "subsystem", section->name);
		if (!describe(call, section, json_set(object, "config", json_object_new_array()),
			      root))
			return;
	}
	rpc_succeed(call, root);
}

static void require_format(struct rpc_call *call, void *state)
{
	const struct request *request = state;
	struct error error;

	if (snapshot_check_version(request->version, &error) < 0)
		rpc_fail(call, error.code, "%s", error.text);
	else
		rpc_succeed_with_true(call);
}

static const struct rpc_param section_params[] = {
	{"name", RPC_TEXT(struct request, name), .required = true},
	{"with_batches", RPC_UNCHECKED},
	{0},
};

static const struct rpc_param format_params[] = {
	{"version", RPC_NUMBER(struct request, version), .minimum = 1, .required = true},
	{"save_id", RPC_TEXT(struct request, name)},
	{0},
};

#define REQUEST .state_size = sizeof(struct request), .bad_params_code = RPC_INVALID_PARAMS

const struct rpc_method rpc_config_methods[] = {
	{"framework_get_subsystems", get_sections, rpc_no_params, REQUEST},
	{"framework_get_config", get_section, section_params, REQUEST},
	{"nvmfx_get_config", get_config, rpc_no_params, REQUEST},
	{SNAPSHOT_FORMAT_METHOD, require_format, format_params, REQUEST},
	{0},
};
