/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/config/snapshot.h"

#include "daemon/config/backing.h"
#include "daemon/config/keys.h"
#include "daemon/rpc/access.h"
#include "daemon/rpc/auth_methods.h"
#include "daemon/rpc/bdev_methods.h"
#include "daemon/rpc/remote_controller.h"
#include "daemon/state/pending.h"
#include "daemon/state/state.h"
#include "daemon/steer/steering.h"
#include "nvme/support/utf8.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

int snapshot_check_version(uint64_t version, struct error *error)
{
	if (version <= SNAPSHOT_FORMAT_VERSION)
		return 0;
	return error_set(error, -ENOTSUP,
			 "a newer nvmfxd saved this, in format %" PRIu64 ", and " NVMFX_VERSION
			 " reads up to format %d; upgrade nvmfxd",
			 version, SNAPSHOT_FORMAT_VERSION);
}

json_object *snapshot_add_call(json_object *calls, const char *method, json_object *params)
{
	json_object *call = json_append(calls, json_object_new_object());

	json_set_text(call, "method", method);
	return json_set(call, "params", params);
}

/* Returns the parameters, to be filled. */
static json_object *add_call(json_object *calls, const char *method)
{
	return snapshot_add_call(calls, method, json_object_new_object());
}

/* Optional, so that the file also loads on a daemon with other cores. */
static void describe_pin(const struct pin *pin, unsigned core, json_object *calls)
{
	json_object *params = add_call(calls, "nvmfx_pin");

	json_set_text(params, "match", pin->match);
	json_set_number(params, "core", core);
	json_set_flag(params, "optional", true);
}

static void describe_steering(struct rpc_service *service, json_object *calls)
{
	const struct steering *steering = server_steering(service->server);

	json_set_text(add_call(calls, "nvmfx_set_policy"), "name",
		      placement_policy_names[steering->policy]);
	list_for_each(struct pin, pin, &steering->pins.all, in_pins)
		describe_pin(pin, steering->flows.workers[pin->worker].core, calls);
	list_for_each(struct pin, pin, &server_idle_pins(service->server)->all, in_pins)
		describe_pin(pin, pin->worker, calls);
}

static int describe_own_section(struct rpc_service *service, json_object *calls,
				struct error *error)
{
	json_object *params = add_call(calls, SNAPSHOT_FORMAT_METHOD);
	char save_id[UUID_STR_LEN];

	if (state_note_save(service, save_id, error) < 0)
		return error->code;
	json_set_number(params, "version", SNAPSHOT_FORMAT_VERSION);
	json_set_text(params, "save_id", save_id);
	describe_steering(service, calls);
	return 0;
}

static int describe_scheduler(struct rpc_service *service, json_object *calls, struct error *error)
{
	bool is_dynamic = server_steering(service->server)->policy == POLICY_DYNAMIC;

	(void)error;
	json_set_text(add_call(calls, "framework_set_scheduler"), "name",
		      is_dynamic ? "dynamic" : "static");
	return 0;
}

/* A null device has no data, so its UUID promises the same at every start. */
static bool spells_out_uuid(const struct bdev *bdev, enum snapshot_form form)
{
	return bdev->uuid_origin == BDEV_UUID_GIVEN || bdev->kind == BDEV_NULL ||
	       (form == SNAPSHOT_FOR_FILE && bdev->kind != BDEV_RAM && !bdev->drive_nsid);
}

static json_object *add_device(json_object *calls, const char *method, const struct bdev *bdev,
			       enum snapshot_form form)
{
	json_object *params = add_call(calls, method);

	json_set_text(params, "name", bdev->name);
	if (spells_out_uuid(bdev, form))
		json_set(params, "uuid", rpc_new_uuid(bdev->uuid));
	json_set_number(params, "block_size", bdev->block_size);
	return params;
}

static void describe_memory(const struct bdev *bdev, enum snapshot_form form, json_object *calls)
{
	json_object *params = add_device(
		calls, bdev->kind == BDEV_RAM ? "bdev_malloc_create" : "bdev_null_create", bdev,
		form);

	json_set_number(params, "physical_block_size", bdev->physical_block_size);
	json_set_number(params, "num_blocks", bdev->block_count);
}

static int describe_file(const struct bdev *bdev, enum snapshot_form form, json_object *calls,
			 struct error *error)
{
	bool is_aio = strcmp(bdev->product_name, AIO_PRODUCT_NAME) == 0;
	char path[PATH_MAX];

	if (backing_absolute_path(bdev->source, path, error) < 0)
		return error->code;
	if (!utf8_is_printable(path))
		return error_set(error, -EILSEQ,
				 "%s: a file cannot hold a path that is not plain UTF-8; rename it",
				 path);

	json_object *params =
		add_device(calls, is_aio ? "bdev_aio_create" : "bdev_uring_create", bdev, form);

	json_set_text(params, "filename", path);
	rpc_describe_file_access(bdev, params);
	return 0;
}

/* One call makes all of a drive's devices, which are named NAMEn1, NAMEn2... */
static void describe_drive(const struct bdev *bdev, json_object *calls)
{
	json_object *params = add_call(calls, "bdev_nvme_attach_controller");

	json_set(params, "name",
		 json_object_new_string_len(bdev->name, (int)rpc_controller_name_length(bdev)));
	if (bdev_is_remote(bdev)) {
		rpc_describe_remote_params(bdev, params);
		return;
	}
	json_set_text(params, "trtype", "PCIe");
	json_set_text(params, "traddr", bdev->source);
}

static void describe_pending(const struct pending *pending, const struct bdev *bdev,
			     enum snapshot_form form, json_object *calls)
{
	json_object *params = bdev->drive_nsid ? add_call(calls, pending->method)
					       : add_device(calls, pending->method, bdev, form);

	model_for_each(name, value, pending->params)
		if (!json_get(params, name) && strcmp(name, "uuid") != 0)
			json_set(params, name, json_object_get(value));
}

int snapshot_describe_device(struct rpc_service *service, const struct bdev *bdev,
			     enum snapshot_form form, json_object *calls, struct error *error)
{
	if (bdev->kind == BDEV_FILE)
		return describe_file(bdev, form, calls, error);
	if (bdev->kind == BDEV_PLACEHOLDER)
		describe_pending(pending_of_bdev(service->state, bdev), bdev, form, calls);
	else if (bdev->kind == BDEV_NVME)
		describe_drive(bdev, calls);
	else
		describe_memory(bdev, form, calls);
	return 0;
}

void snapshot_describe_rate_limits(const struct bdev *bdev, json_object *calls)
{
	static const uint64_t none[BDEV_LIMIT_COUNT];

	if (memcmp(bdev->rate_limits, none, sizeof(none)) == 0)
		return;

	json_object *params = add_call(calls, "bdev_set_qos_limit");

	json_set_text(params, "name", bdev->name);
	rpc_describe_rate_limits(bdev, params);
}

static bool is_first_of_its_call(const struct bdev *bdev, json_object *drives)
{
	char name[BDEV_NAME_SIZE];

	if (!bdev->drive_nsid)
		return true;
	snprintf(name, sizeof(name), "%.*s", (int)rpc_controller_name_length(bdev), bdev->name);
	if (json_get(drives, name))
		return false;
	json_set_flag(drives, name, true);
	return true;
}

static int describe_devices(struct rpc_service *service, json_object *calls, struct error *error)
{
	json_object *drives = json_object_new_object();
	int result = 0;

	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(service->server)), in_set) {
		if (bdev->is_leaving)
			continue;
		if (is_first_of_its_call(bdev, drives) &&
		    snapshot_describe_device(service, bdev, SNAPSHOT_FOR_FILE, calls, error) < 0)
			result = error->code;
		snapshot_describe_rate_limits(bdev, calls);
	}
	json_object_put(drives);
	return result;
}

static json_object *add_subsystem_call(json_object *calls, const char *method,
				       const struct target_subsystem *subsystem)
{
	json_object *params = add_call(calls, method);

	json_set_text(params, "nqn", subsystem->nqn);
	return params;
}

/* A drive's own identifiers are left out: another drive in its slot must not inherit them. */
static void describe_namespace(const struct target_namespace *namespace, enum snapshot_form form,
			       json_object *params)
{
	json_object *members = json_set(params, "namespace", json_object_new_object());
	const struct bdev *bdev = namespace->bdev;
	bool spells_out = form == SNAPSHOT_FOR_FILE && spells_out_uuid(bdev, form);

	json_set_number(members, "nsid", namespace->nsid);
	json_set_text(members, "bdev_name", bdev->name);
	rpc_describe_namespace_access(namespace, members);
	if (target_namespace_reservation_file(namespace))
		json_set_text(members, "ptpl_file", target_namespace_reservation_file(namespace));
	if (spells_out || memcmp(namespace->uuid, bdev->uuid, sizeof(bdev->uuid)) != 0)
		json_set(members, "uuid", rpc_new_uuid(namespace->uuid));
	if (spells_out || memcmp(namespace->nguid, bdev->nguid, sizeof(bdev->nguid)) != 0)
		json_set(members, "nguid", rpc_new_hex(namespace->nguid, sizeof(namespace->nguid)));
	if (spells_out || memcmp(namespace->eui64, bdev->eui64, sizeof(bdev->eui64)) != 0)
		json_set(members, "eui64", rpc_new_hex(namespace->eui64, sizeof(namespace->eui64)));
}

static void rename_if_removed(json_object *params, const char *name, const struct keyring_key *key)
{
	if (key && key->is_removed)
		json_set_text(params, name, SNAPSHOT_REMOVED_KEY);
}

void snapshot_describe_subsystem(const struct target_subsystem *subsystem, enum snapshot_form form,
				 json_object *calls)
{
	if (!subsystem->is_discovery) {
		json_object *params = add_subsystem_call(calls, "nvmf_create_subsystem", subsystem);

		json_set_flag(params, "allow_any_host", subsystem->allow_any_host);
		json_set_text(params, "serial_number", subsystem->serial_number);
		json_set_text(params, "model_number", subsystem->model_number);
		json_set_number(params, "max_namespaces", subsystem->max_namespaces);
		json_set_number(params, "min_cntlid", subsystem->min_cntlid);
		json_set_number(params, "max_cntlid", subsystem->max_cntlid);
		if (subsystem->admits_first_address)
			json_set_flag(params, "nvmfx_first_address", true);
		if (subsystem->reports_ana)
			json_set_flag(params,
				      subsystem->has_default_ana_group ? "nvmfx_optimized_ana"
								       : "ana_reporting",
				      true);
	} else if (!subsystem->allow_any_host || form == SNAPSHOT_FOR_STORE) {
		json_set_flag(add_subsystem_call(calls, "nvmf_subsystem_allow_any_host", subsystem),
			      "allow_any_host", subsystem->allow_any_host);
	}
	list_for_each(struct target_allowed_host, host, &subsystem->allowed_hosts, in_subsystem) {
		json_object *params =
			add_subsystem_call(calls, "nvmf_subsystem_add_host", subsystem);

		json_set_text(params, "host", host->nqn);
		rpc_describe_host_keys(params, host);
		rename_if_removed(params, "dhchap_key", host->host_key);
		rename_if_removed(params, "dhchap_ctrlr_key", host->controller_key);
	}
	for (const struct target_namespace *namespace =
		     target_subsystem_next_namespace(subsystem, 0);
	     namespace; namespace = target_subsystem_next_namespace(subsystem, namespace->nsid)) {
		describe_namespace(namespace, form,
				   add_subsystem_call(calls, "nvmf_subsystem_add_ns", subsystem));
		snapshot_describe_viewers(subsystem, namespace, calls);
	}
}

static void keep_result(void *kept, json_object *result, const struct error *failure)
{
	(void)failure;
	*(json_object **)kept = result;
}

/* For a query that answers at once, with objects that are the parameters of `method`. */
static void repeat_query(struct rpc_service *service, const char *query, const char *method,
			 json_object *calls)
{
	json_object *objects = NULL;

	rpc_call_start(service, query, NULL, keep_result, &objects);
	for (size_t i = 0; i < json_count(objects); i++)
		snapshot_add_call(calls, method, json_object_get(json_at(objects, i)));
	json_object_put(objects);
}

static void describe_target_settings(struct rpc_service *service, json_object *calls)
{
	json_object *algorithms = rpc_describe_dhchap_algorithms(server_target(service->server));

	if (algorithms)
		snapshot_add_call(calls, "nvmf_set_config", algorithms);
	repeat_query(service, "nvmf_get_transports", "nvmf_create_transport", calls);
	repeat_query(service, "nvmf_discovery_get_referrals", "nvmf_discovery_add_referral", calls);
}

void snapshot_describe_settings(struct rpc_service *service, json_object *calls)
{
	describe_steering(service, calls);
	snapshot_describe_key_files(service, calls);
	describe_target_settings(service, calls);
}

static int describe_target(struct rpc_service *service, json_object *calls, struct error *error)
{
	struct list *subsystems = target_subsystems(server_target(service->server));

	(void)error;
	describe_target_settings(service, calls);
	list_for_each(struct target_subsystem, subsystem, subsystems, in_target)
		if (!subsystem->is_leaving)
			snapshot_describe_subsystem(subsystem, SNAPSHOT_FOR_FILE, calls);
	/* Last, for clients that make the calls one by one while hosts try to reconnect. */
	list_for_each(struct target_subsystem, subsystem, subsystems, in_target)
		list_for_each(struct target_listener, listener, &subsystem->listeners, in_subsystem)
			if (!subsystem->is_leaving)
				snapshot_describe_listener(subsystem, listener, calls);
	return 0;
}

const struct snapshot_section snapshot_sections[] = {
	{"nvmfx", NULL, describe_own_section},	   {"scheduler", NULL, describe_scheduler},
	{"keyring", NULL, snapshot_describe_keys}, {"bdev", NULL, describe_devices},
	{"nvmf", "bdev", describe_target},	   {0},
};
