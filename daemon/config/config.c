/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/config/backing.h"
#include "daemon/config/reader.h"
#include "daemon/config/save.h"
#include "nvme/bdev/kinds.h"
#include "nvme/document/document.h"
#include "nvme/document/text.h"
#include "nvme/document/values.h"
#include "nvme/support/rpc_ignored.h"
#include "nvme/target/host_keys.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What a file may call, beside the methods that create bdevs or have no effect. */
static const struct {
	const char *method;
	enum config_stage stage;
} stages[] = {
	{"log_set_level", STAGE_NO_EFFECT},
	{"log_set_print_level", STAGE_NO_EFFECT},
	{"nvmfx_require_format", STAGE_SETTINGS},
	{"nvmfx_set_policy", STAGE_SETTINGS},
	{"nvmfx_pin", STAGE_SETTINGS},
	{"framework_set_scheduler", STAGE_SETTINGS},
	{"framework_start_init", STAGE_SETTINGS},
	{"framework_wait_init", STAGE_SETTINGS},
	{"bdev_set_options", STAGE_SETTINGS},
	{"bdev_raid_set_options", STAGE_SETTINGS},
	{"bdev_examine", STAGE_SETTINGS},
	{"bdev_wait_for_examine", STAGE_SETTINGS},
	{"keyring_file_add_key", STAGE_SETTINGS},
	{"nvmf_set_config", STAGE_SETTINGS},
	{"nvmf_create_transport", STAGE_SETTINGS},
	{"bdev_set_qos_limit", STAGE_SUBSYSTEMS},
	{"nvmf_create_subsystem", STAGE_SUBSYSTEMS},
	{"nvmf_subsystem_add_ns", STAGE_CONTENTS},
	{"nvmf_subsystem_add_host", STAGE_CONTENTS},
	{"nvmf_subsystem_set_keys", STAGE_CONTENTS},
	{"nvmf_subsystem_allow_any_host", STAGE_CONTENTS},
	{"nvmf_discovery_add_referral", STAGE_CONTENTS},
	{"nvmf_ns_add_host", STAGE_NAMESPACE_SETTINGS},
	{"nvmf_subsystem_set_ns_ana_group", STAGE_NAMESPACE_SETTINGS},
	{"nvmf_subsystem_add_listener", STAGE_LISTENERS},
	{"nvmf_subsystem_listener_set_ana_state", STAGE_ANA_STATES},
};

json_object *config_flag(struct config *config, const char *format, ...)
{
	char text[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	return json_append(config->flags, json_object_new_string(text));
}

/* Prefixes the flag, unless the text starts with the flag's value already. */
static int blame_flag(const char *flag, struct error *error)
{
	const char *end = strstr(error->text, ": ");
	size_t length = end ? (size_t)(end - error->text) : 0;

	if (length && length < strlen(flag) &&
	    strncmp(flag + strlen(flag) - length, error->text, length) == 0)
		return error->code;
	return error_prefix(error, "%s", flag);
}

int config_blame(const struct config *config, json_object *origin, struct error *error)
{
	char path[160];

	if (!origin)
		return error->code;
	if (json_object_is_type(origin, json_type_string))
		return blame_flag(json_object_get_string(origin), error);
	document_path(config->root, origin, path, sizeof(path));
	return error_prefix(error, "%s:%u%s%s", config->path, document_line(origin),
			    *path ? ": " : "", path);
}

int config_fail(const struct config *config, json_object *origin, struct error *error,
		const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(error->text, sizeof(error->text), format, arguments);
	va_end(arguments);
	error->code = -EINVAL;
	return config_blame(config, origin, error);
}

void config_note(struct config *config, json_object *origin, const char *format, ...)
{
	struct error note = {0};
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(note.text, sizeof(note.text), format, arguments);
	va_end(arguments);
	error_prefix(&note, "%s:%u", config->path, document_line(origin));
	json_append(config->notes, json_object_new_string(note.text));
}

int config_examine(const struct config *config, const char *path, struct backing *backing,
		   struct error *error)
{
	json_object *served = json_get(config->served, path);
	int result = backing_examine(path, backing, error);

	if (!served || (result == 0 && backing->size >= json_object_get_uint64(served)))
		return result;
	*backing = (struct backing){.size = json_object_get_uint64(served)};
	backing->block_size = backing->linux_block_size = backing->size;
	return 0;
}

int config_decode(const struct config *config, json_object *object, const struct rpc_param *table,
		  void *decoded, struct error *error)
{
	values_normalize(table, object);
	if (rpc_params_decode(table, object, decoded, error) < 0)
		return config_blame(config, object, error);
	rpc_params_find_ignored(table, object, config->ignored);
	return 0;
}

static int decode_array(json_object *value, json_type type, void *field, struct error *error)
{
	const char *wanted = type == json_type_object ? "{...}" : "\"...\"";

	if (!json_object_is_type(value, json_type_array))
		return error_set(error, -EINVAL, "must be an array, as in [%s]", wanted);
	for (size_t i = 0; i < json_count(value); i++)
		if (!json_object_is_type(json_at(value, i), type))
			return error_set(error, -EINVAL, "element %zu must be of the form %s", i,
					 wanted);
	*(json_object **)field = value;
	return 0;
}

int config_decode_objects(const struct rpc_param *param, json_object *value, void *field,
			  struct error *error)
{
	(void)param;
	return decode_array(value, json_type_object, field, error);
}

int config_decode_names(const struct rpc_param *param, json_object *value, void *field,
			struct error *error)
{
	(void)param;
	/* A name that is all digits loses its quotes in tools that guess types. */
	for (size_t i = 0; i < json_count(value); i++)
		if (json_object_is_type(json_at(value, i), json_type_int))
			json_object_array_put_idx(
				value, i,
				json_object_new_string(json_object_get_string(json_at(value, i))));
	return decode_array(value, json_type_string, field, error);
}

static int find_stage(const struct rpc_method *method, struct error *error)
{
	for (size_t i = 0; i < ARRAY_SIZE(stages); i++)
		if (strcmp(stages[i].method, method->name) == 0)
			return (int)stages[i].stage;
	if (method->has_no_effect)
		return STAGE_NO_EFFECT;
	if (strncmp(method->name, "bdev_lvol_", strlen("bdev_lvol_")) == 0)
		return error_set(
			error, -EINVAL,
			"a store keeps its volumes on its device, and is found there at each "
			"start; make this call once, by RPC, and remove it from the file");
	return error_set(error, -EINVAL,
			 "a file says what to make, and this call makes nothing; remove it");
}

static int locate_file(const struct config *config, json_object *params, const char *key,
		       struct error *error)
{
	char path[PATH_MAX];

	if (!json_get(params, key))
		return 0;
	if (backing_locate(json_get_text(params, key), config->path ?: "", path, error) < 0)
		return error->code;
	json_set_text(params, key, path);
	return 0;
}

/* Returns the stage, or a negative code. */
static int prepare_call(const struct config *config, const struct rpc_method *method,
			json_object *params, struct error *error)
{
	if (!method)
		return error_set(error, -ENOTSUP,
				 "nvmfxd has no such method; check its spelling, or remove it");

	const struct bdev_kind *kind = bdev_kind_created_by(method->name, params);
	int stage = kind ? STAGE_DEVICES : find_stage(method, error);

	if (stage < 0)
		return stage;
	if (kind && kind->lies_on_bdevs)
		stage = STAGE_STACKS;
	values_normalize(method->params, params);
	if (rpc_method_check(method, params, error) < 0 ||
	    (kind && kind->source_is_path &&
	     locate_file(config, params, kind->source_param, error) < 0) ||
	    locate_file(config, json_get(params, "namespace"), "ptpl_file", error) < 0)
		return error->code;
	/* This one does have an effect, on the file's listeners, so the dry run must see it. */
	if (strcmp(method->name, "sock_set_default_impl") == 0 &&
	    strcasecmp(json_get_text(params, "impl_name"), "ssl") == 0)
		return STAGE_SETTINGS;
	return stage;
}

int config_add_step(struct config *config, json_object *origin, const char *method,
		    json_object *params, struct error *error)
{
	const struct rpc_method *found = rpc_find_method(method);
	int stage = prepare_call(config, found, params, error);
	struct config_step *step = found && stage >= 0 ? malloc(sizeof(*step)) : NULL;

	if (!step) {
		json_object_put(params);
		if (stage >= 0)
			error_set(error, -ENOMEM, "out of memory");
		if (config->path)
			error_prefix(error, "%.100s", method);
		return config_blame(config, origin, error);
	}
	*step = (struct config_step){.method = found->name, .params = params, .origin = origin};
	list_append(&config->stages[stage], &step->in_stage);
	return 0;
}

void config_remove_step(struct config_step *step)
{
	list_remove(&step->in_stage);
	json_object_put(step->params);
	free(step);
}

static bool has_key(json_object *object, const char *key)
{
	return json_object_object_get_ex(object, key, NULL);
}

/* Both formats have "subsystems": for SPDK those are parts of the program, not NVMe's. */
static int read_either_format(struct config *config, struct error *error)
{
	json_object *root = config->root, *first = json_at(json_get(root, "subsystems"), 0);

	if (has_key(first, "subsystem") || has_key(first, "config") || has_key(root, "config"))
		return spdk_read(config, error);
	if (has_key(first, "nqn") || has_key(root, "ports") || has_key(root, "hosts"))
		return nvmetcli_read(config, error);
	if (has_key(root, "subsystems") && !first)
		return spdk_read(config, error);
	return config_fail(
		config, root, error,
		"this is neither SPDK's format (\"subsystems\", each with a \"config\") "
		"nor nvmetcli's (\"subsystems\", each with an \"nqn\", and \"ports\"); "
		"make one with `spdk-rpc save_config`, `nvmetcli save` or `steerctl save`");
}

static int parse_file(struct config *config, struct error *error)
{
	size_t length;
	char *text = config_text_read(config->path, &length, error);

	if (!text)
		return error_prefix(error, "%s", config->path);
	config->root = document_parse(text, length, error);
	explicit_bzero(text, length); /* it may hold keys */
	free(text);
	if (config->root)
		return 0;

	const struct error fault = *error;

	return error_set(error, fault.code, "%s:%s", config->path, fault.text);
}

struct config *config_create(const char *path, struct error *error)
{
	struct config *config = malloc(sizeof(*config));

	if (!config) {
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	*config = (struct config){.path = path,
				  .notes = json_object_new_array(),
				  .flags = json_object_new_array(),
				  .ignored = json_object_new_object()};
	keyring_init(&config->keys);
	for (int stage = 0; stage < STAGE_COUNT; stage++)
		list_init(&config->stages[stage]);
	return config;
}

int config_load(struct config *config, struct error *error)
{
	return parse_file(config, error) ?: read_either_format(config, error);
}

struct config *config_read(const char *path, struct error *error)
{
	struct config *config = config_create(path, error);

	if (!config || config_load(config, error) == 0)
		return config;
	config_free(config);
	return NULL;
}

void config_free(struct config *config)
{
	if (!config)
		return;
	for (int stage = 0; stage < STAGE_COUNT; stage++)
		list_for_each_safe(struct config_step, step, &config->stages[stage], in_stage)
			config_remove_step(step);
	keyring_destroy(&config->keys);
	json_object_put(config->notes);
	json_object_put(config->ignored);
	json_object_put(config->flags);
	json_object_put(config->model);
	json_object_put(config->served);
	json_object_put(config->root);
	free(config);
}

int config_add_inline_keys(const struct config *config, struct server *server, struct error *error)
{
	return keyring_add_all(target_keyring(server_target(server)), &config->keys, error);
}

void config_log_ignored(const struct config *config)
{
	for (int stage = STAGE_SETTINGS; stage < STAGE_COUNT; stage++) {
		list_for_each(struct config_step, step, &config->stages[stage], in_stage) {
			rpc_params_log_ignored(step->method, rpc_find_method(step->method)->params,
					       step->params);
			if (strcmp(step->method, "framework_set_scheduler") == 0 &&
			    strcasecmp(json_get_text(step->params, "name"), "gscheduler") == 0)
				rpc_log_ignored_method("gscheduler's control of CPU frequencies");
		}
	}
}

const char *config_save_id(const struct config *config)
{
	list_for_each(struct config_step, step, &config->stages[STAGE_SETTINGS], in_stage)
		if (strcmp(step->method, SAVE_FORMAT_METHOD) == 0)
			return json_get_text(step->params, "save_id");
	return "";
}

/* A parameter that the step leaves out, such as a RAM disk's name, matches anything. */
static bool is_for_same_object(json_object *step, json_object *call)
{
	static const char *const names[][2] = {
		{"name"},
		{"nqn"},
		{"host"},
		{"namespace", "bdev_name"},
		{"listen_address", "traddr"},
		{"listen_address", "trsvcid"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		json_object *left = json_get(step, names[i][0]),
			    *right = json_get(call, names[i][0]);

		if (names[i][1]) {
			left = json_get(left, names[i][1]);
			right = json_get(right, names[i][1]);
		}
		if (left &&
		    strcmp(json_object_get_string(left), json_object_get_string(right) ?: "") != 0)
			return false;
	}
	return true;
}

bool config_blame_call(const struct config *config, const char *method, json_object *params,
		       struct error *error)
{
	for (int stage = 0; stage < STAGE_COUNT; stage++) {
		list_for_each(struct config_step, step, &config->stages[stage], in_stage) {
			if (strcmp(step->method, method) == 0 &&
			    is_for_same_object(step->params, params)) {
				config_blame(config, step->origin, error);
				return true;
			}
		}
	}
	return false;
}
