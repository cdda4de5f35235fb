/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods behind `spdk-rpc save_config`, `spdk-rpc load_config` and `steerctl save`. */
#include "daemon/config/save.h"
#include "daemon/methods/methods.h"
#include "daemon/state/devices.h"
#include "daemon/state/state.h"
#include "daemon/steer/steering.h"

#include <string.h>

struct save_section {
	const char *name;
	const char *depends_on; /* an earlier section, or NULL */
	/* Appends to the array `calls`. */
	int (*describe)(struct rpc_service *service, json_object *calls, struct error *error);
};

static int describe_own_section(struct rpc_service *service, json_object *calls,
				struct error *error)
{
	json_object *params = save_new_call(calls, SAVE_FORMAT_METHOD);
	char save_id[UUID_STR_LEN];

	if (state_note_save(service, save_id, error) < 0)
		return error->code;
	json_set_number(params, "version", SAVE_FORMAT_VERSION);
	json_set_text(params, "save_id", save_id);
	save_describe_steering(service, calls);
	return 0;
}

static int describe_scheduler(struct rpc_service *service, json_object *calls, struct error *error)
{
	bool is_dynamic = server_steering(service->server)->policy == POLICY_DYNAMIC;

	(void)error;
	json_set_text(save_new_call(calls, "framework_set_scheduler"), "name",
		      is_dynamic ? "dynamic" : "static");
	return 0;
}

/* In the order of loading. */
static const struct save_section save_sections[] = {
	{"nvmfx", NULL, describe_own_section},	{"scheduler", NULL, describe_scheduler},
	{"keyring", NULL, save_describe_keys},	{"bdev", NULL, save_describe_devices},
	{"nvmf", "bdev", save_describe_target}, {0},
};

struct request {
	const char *name;
	uint32_t version;
};

static void get_sections(struct rpc_call *call, void *state)
{
	json_object *list = json_object_new_array();

	(void)state;
	for (const struct save_section *section = save_sections; section->name; section++) {
		json_object *object = json_append(list, json_object_new_object());
		json_object *dependencies = json_object_new_array();

		if (section->depends_on)
			json_append(dependencies, json_object_new_string(section->depends_on));
		json_set_text(object, "subsystem", section->name);
		json_set(object, "depends_on", dependencies);
	}
	rpc_succeed(call, list);
}

/* On failure this ends the call, puts `result` and returns false. */
static bool describe(struct rpc_call *call, const struct save_section *section, json_object *calls,
		     json_object *result)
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
	const struct save_section *section = save_sections;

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
	for (const struct save_section *section = save_sections; section->name; section++) {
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

	if (save_check_version(request->version, &error) < 0)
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
	{SAVE_FORMAT_METHOD, require_format, format_params, REQUEST},
	{0},
};
