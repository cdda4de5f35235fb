/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK's format, and so our own: sections, each a list of calls or of batches of calls. */
#include "daemon/config/reader.h"
#include "daemon/config/save.h"
#include "nvme/bdev/kinds.h"
#include "nvme/document/values.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

static const char unknown_kind[] = "this type of bdev";

/* The first match names what an unknown method is for. */
static const struct {
	const char *pattern, *feature;
} missing_features[] = {
	{"keyring_*", "keys that are not in files"},
	{"*crypto*", "encryption with keys that are not from keyring_file_add_key"},
	{"bdev_nvme_start_*discovery", "attaching what a discovery service lists"},
	{"bdev_lvol_*", "external snapshots and shallow copies of volumes"},
	{"bdev_*_create*", unknown_kind},
	{"bdev_virtio_*", "virtio devices"},
	{"construct_virtio_*", "virtio devices"},
	{"construct_*bdev", unknown_kind},
	{"*iscsi_*", "iSCSI"},
	{"add_initiator_group", "iSCSI"},
	{"add_portal_group", "iSCSI"},
	{"construct_target_node", "iSCSI"},
	{"*vhost_*", "vhost"},
	{"virtio_*", "vhost"},
	{"vfu_*", "vfio-user"},
	{"*nbd_*", "NBD"},
	{"ublk_*", "ublk"},
	{"fsdev_*", "file system devices"},
	{"*vmd*", "drives behind a Volume Management Device"},
	{"construct_nvmf_subsystem",
	 "SPDK 18.07's form of a subsystem, which a later SPDK can load and save anew"},
};

/* What earlier releases of SPDK saved. A method that has no later name tuned what nvmfxd lacks. */
static const struct retired_method {
	const char *name, *later_name;
} retired_methods[] = {
	{"construct_aio_bdev", "bdev_aio_create"},
	{"construct_malloc_bdev", "bdev_malloc_create"},
	{"construct_null_bdev", "bdev_null_create"},
	{"construct_nvme_bdev", "bdev_nvme_attach_controller"},
	{"nvmf_subsystem_create", "nvmf_create_subsystem"},
	{"set_bdev_nvme_hotplug", "bdev_nvme_set_hotplug"},
	{"set_bdev_nvme_options", "bdev_nvme_set_options"},
	{"set_bdev_options", "bdev_set_options"},
	{"set_bdev_qos_limit", "bdev_set_qos_limit"},
	{"set_iscsi_options", "iscsi_set_options"},
	{"set_nvmf_target_config", "nvmf_set_config"},
	{"set_nvmf_target_max_subsystems", "nvmf_set_max_subsystems"},
	{"accel_set_module", NULL},
	{"dsa_scan_accel_engine", NULL},
	{"iaa_scan_accel_engine", NULL},
	{"idxd_scan_accel_engine", NULL},
	{"set_nvmf_target_options", NULL},
};

struct entry {
	const char *method;
};

static const struct rpc_param entry_members[] = {
	{"method", RPC_TEXT(struct entry, method), .required = true},
	{"params", RPC_UNCHECKED},
	{"jsonrpc", RPC_UNCHECKED},
	{"id", RPC_UNCHECKED},
	{0},
};

static const char *missing_feature(const char *method)
{
	if (rpc_find_method(method))
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(missing_features); i++)
		if (fnmatch(missing_features[i].pattern, method, 0) == 0)
			return missing_features[i].feature;
	return NULL;
}

static const struct retired_method *find_retired(const char *method)
{
	for (size_t i = 0; i < ARRAY_SIZE(retired_methods); i++)
		if (strcmp(retired_methods[i].name, method) == 0)
			return &retired_methods[i];
	return NULL;
}

/* The release that saved format 1 exported a drive's own identifiers, whatever they looked like. */
static void migrate_call(const struct config *config, const char *method, json_object *params)
{
	if (config->version == 1 && strcmp(method, "bdev_nvme_attach_controller") == 0 &&
	    strcasecmp(json_get_text(params, "trtype"), "PCIe") == 0 &&
	    !json_get(params, "nvmfx_keep_identifiers"))
		json_set_flag(params, "nvmfx_keep_identifiers", true);
}

static int read_call(struct config *config, json_object *call, struct error *error)
{
	struct entry entry;
	char method[100];

	if (config_decode(config, call, entry_members, &entry, error) < 0)
		return error->code;
	snprintf(method, sizeof(method), "%s", entry.method);
	for (char *letter = method; *letter; letter++)
		*letter = (char)tolower((uint8_t)*letter);

	const struct retired_method *retired = find_retired(method);

	if (retired && !retired->later_name) {
		config_note(config, call, "%s has no effect in nvmfxd", method);
		return 0;
	}
	/* SPDK saves this with its devices. Here it is no part of a configuration. */
	if (strcmp(method, "bdev_enable_histogram") == 0) {
		config_note(config, call,
			    "%s has no effect in a file; call it once the daemon runs", method);
		return 0;
	}
	if (retired)
		snprintf(method, sizeof(method), "%s", retired->later_name);

	const char *feature = missing_feature(method);
	char kinds[BDEV_KINDS_TEXT_SIZE], with_kinds[sizeof(kinds) + 40];

	if (feature == unknown_kind) {
		snprintf(with_kinds, sizeof(with_kinds), "%s (it has %s)", feature,
			 bdev_kinds_list_names(kinds));
		feature = with_kinds;
	}
	if (feature)
		return config_fail(config, call, error,
				   "%s: nvmfxd does not support %s; remove this entry and what "
				   "depends on it",
				   method, feature);

	json_object *params = json_get(call, "params");

	if (config_add_step(config, call, method, json_object_get(params), error) < 0)
		return error->code;
	migrate_call(config, method, params); /* now that their spelling is normalized */
	return 0;
}

static int read_calls(struct config *config, json_object *section, struct error *error)
{
	json_object *calls = json_get(section, "config");

	if (calls && !json_object_is_type(calls, json_type_array))
		return config_fail(config, section, error, "config: must be an array of calls");
	for (size_t i = 0; i < json_count(calls); i++) {
		json_object *element = json_at(calls, i);
		bool is_batch = json_object_is_type(element, json_type_array);

		for (size_t n = 0; n < (is_batch ? json_count(element) : 1); n++) {
			json_object *call = is_batch ? json_at(element, n) : element;

			if (!json_object_is_type(call, json_type_object))
				return config_fail(config, calls, error,
						   "element %zu must be of the form {\"method\": "
						   "..., \"params\": {...}}",
						   i);
			if (read_call(config, call, error) < 0)
				return error->code;
		}
	}
	return 0;
}

static int read_section(struct config *config, json_object *section, struct error *error)
{
	static const struct rpc_param members[] = {
		{"subsystem", RPC_UNCHECKED},
		{"config", RPC_UNCHECKED},
		{0},
	};

	if (config_decode(config, section, members, NULL, error) < 0)
		return error->code;
	return read_calls(config, section, error);
}

/* This comes first, so that a newer file is refused for its version and not for an unknown call. */
static int check_version(struct config *config, json_object *sections, struct error *error)
{
	const struct rpc_method *method = rpc_find_method(SAVE_FORMAT_METHOD);

	for (size_t i = 0; i < json_count(sections); i++) {
		json_object *call = json_at(json_get(json_at(sections, i), "config"), 0);

		if (strcasecmp(json_get_text(call, "method"), method->name) != 0)
			continue;
		config->format = "nvmfxd";
		values_normalize(method->params, json_get(call, "params"));
		config->version = json_get_number(json_get(call, "params"), "version");
		if (save_check_version(config->version, error) < 0)
			return config_blame(config, call, error);
	}
	return 0;
}

struct top {
	json_object *sections;
};

int spdk_read(struct config *config, struct error *error)
{
	static const struct rpc_param members[] = {
		{"subsystems", CONFIG_OBJECTS(struct top, sections)},
		{0},
	};
	struct top top = {0};

	config->format = "SPDK";
	/* What `spdk-rpc save_subsystem_config` writes is one section. */
	if (!json_object_object_get_ex(config->root, "subsystems", NULL))
		return read_section(config, config->root, error);
	if (check_version(config, json_get(config->root, "subsystems"), error) < 0 ||
	    config_decode(config, config->root, members, &top, error) < 0)
		return error->code;
	for (size_t i = 0; i < json_count(top.sections); i++)
		if (read_section(config, json_at(top.sections, i), error) < 0)
			return error->code;
	return 0;
}
