/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/config/snapshot.h"

#include "daemon/config/backing.h"
#include "daemon/config/keys.h"
#include "daemon/rpc/access.h"
#include "daemon/rpc/auth_methods.h"
#include "daemon/rpc/bdev_methods.h"
#include "daemon/rpc/remote_controller.h"
#include "daemon/steer/steering.h"
#include "nvme/support/utf8.h"

#include <errno.h>
#include <inttypes.h>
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

static int describe_steering(struct rpc_service *service, json_object *calls, struct error *error)
{
	const struct steering *steering = server_steering(service->server);

	(void)error;
	json_set_number(add_call(calls, SNAPSHOT_FORMAT_METHOD), "version",
			SNAPSHOT_FORMAT_VERSION);
	json_set_text(add_call(calls, "nvmfx_set_policy"), "name",
		      placement_policy_names[steering->policy]);
	list_for_each(struct pin, pin, &steering->pins.all, in_pins) {
		json_object *params = add_call(calls, "nvmfx_pin");

		json_set_text(params, "match", pin->match);
		json_set_number(params, "core", steering->flows.workers[pin->worker].core);
		json_set_flag(params, "optional", true);
	}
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

static json_object *add_device(json_object *calls, const char *method, const struct bdev *bdev)
{
	json_object *params = add_call(calls, method);

	json_set_text(params, "name", bdev->name);
	json_set(params, "uuid", rpc_new_uuid(bdev->uuid));
	json_set_number(params, "block_size", bdev->block_size);
	return params;
}

static void describe_memory(const struct bdev *bdev, json_object *calls)
{
	json_object *params = add_device(
		calls, bdev->kind == BDEV_RAM ? "bdev_malloc_create" : "bdev_null_create", bdev);

	json_set_number(params, "physical_block_size", bdev->physical_block_size);
	json_set_number(params, "num_blocks", bdev->block_count);
}

static int describe_file(const struct bdev *bdev, json_object *calls, struct error *error)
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
		add_device(calls, is_aio ? "bdev_aio_create" : "bdev_uring_create", bdev);

	json_set_text(params, "filename", path);
	rpc_describe_file_access(bdev, params);
	return 0;
}

/* One call makes all of a drive's devices, which are named NAMEn1, NAMEn2... */
static void describe_drive(const struct bdev *bdev, json_object *calls, json_object *seen)
{
	if (json_object_object_get_ex(seen, bdev->source, NULL))
		return;
	json_set(seen, bdev->source, NULL);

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

static void describe_rate_limits(const struct bdev *bdev, json_object *calls)
{
	static const uint64_t none[BDEV_LIMIT_COUNT];

	if (memcmp(bdev->rate_limits, none, sizeof(none)) == 0)
		return;

	json_object *params = add_call(calls, "bdev_set_qos_limit");

	json_set_text(params, "name", bdev->name);
	rpc_describe_rate_limits(bdev, params);
}

static int describe_devices(struct rpc_service *service, json_object *calls, struct error *error)
{
	json_object *drives = json_object_new_object();
	int result = 0;

	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(service->server)), in_set) {
		if (bdev->is_leaving)
			continue;
		if (bdev->kind == BDEV_NVME)
			describe_drive(bdev, calls, drives);
		else if (bdev->kind != BDEV_FILE)
			describe_memory(bdev, calls);
		else if (describe_file(bdev, calls, error) < 0)
			result = error->code;
		describe_rate_limits(bdev, calls);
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
static void describe_namespace(const struct target_namespace *namespace, json_object *params)
{
	json_object *members = json_set(params, "namespace", json_object_new_object());
	const struct bdev *bdev = namespace->bdev;
	bool is_drive = bdev->kind == BDEV_NVME;

	json_set_number(members, "nsid", namespace->nsid);
	json_set_text(members, "bdev_name", bdev->name);
	rpc_describe_namespace_access(namespace, members);
	if (target_namespace_reservation_file(namespace))
		json_set_text(members, "ptpl_file", target_namespace_reservation_file(namespace));
	if (!is_drive || memcmp(namespace->uuid, bdev->uuid, sizeof(bdev->uuid)) != 0)
		json_set(members, "uuid", rpc_new_uuid(namespace->uuid));
	if (!is_drive || memcmp(namespace->nguid, bdev->nguid, sizeof(bdev->nguid)) != 0)
		json_set(members, "nguid", rpc_new_hex(namespace->nguid, sizeof(namespace->nguid)));
	if (!is_drive || memcmp(namespace->eui64, bdev->eui64, sizeof(bdev->eui64)) != 0)
		json_set(members, "eui64", rpc_new_hex(namespace->eui64, sizeof(namespace->eui64)));
}

static void describe_subsystem(const struct target_subsystem *subsystem, json_object *calls)
{
	if (!subsystem->is_discovery) {
		json_object *params = add_subsystem_call(calls, "nvmf_create_subsystem", subsystem);

		json_set_flag(params, "allow_any_host", subsystem->allow_any_host);
		json_set_text(params, "serial_number", subsystem->serial_number);
		json_set_text(params, "model_number", subsystem->model_number);
		json_set_number(params, "max_namespaces", subsystem->max_namespaces);
		json_set_number(params, "min_cntlid", subsystem->min_cntlid);
		json_set_number(params, "max_cntlid", subsystem->max_cntlid);
		if (subsystem->reports_ana)
			json_set_flag(params,
				      subsystem->has_default_ana_group ? "nvmfx_optimized_ana"
								       : "ana_reporting",
				      true);
	} else if (!subsystem->allow_any_host) {
		json_set_flag(add_subsystem_call(calls, "nvmf_subsystem_allow_any_host", subsystem),
			      "allow_any_host", false);
	}
	list_for_each(struct target_allowed_host, host, &subsystem->allowed_hosts, in_subsystem) {
		json_object *params =
			add_subsystem_call(calls, "nvmf_subsystem_add_host", subsystem);

		json_set_text(params, "host", host->nqn);
		rpc_describe_host_keys(params, host);
	}
	for (const struct target_namespace *namespace =
		     target_subsystem_next_namespace(subsystem, 0);
	     namespace; namespace = target_subsystem_next_namespace(subsystem, namespace->nsid)) {
		describe_namespace(namespace,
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

static int describe_target(struct rpc_service *service, json_object *calls, struct error *error)
{
	struct list *subsystems = target_subsystems(server_target(service->server));
	json_object *algorithms = rpc_describe_dhchap_algorithms(server_target(service->server));

	(void)error;
	if (algorithms)
		snapshot_add_call(calls, "nvmf_set_config", algorithms);
	repeat_query(service, "nvmf_get_transports", "nvmf_create_transport", calls);
	repeat_query(service, "nvmf_discovery_get_referrals", "nvmf_discovery_add_referral", calls);
	list_for_each(struct target_subsystem, subsystem, subsystems, in_target)
		if (!subsystem->is_leaving)
			describe_subsystem(subsystem, calls);
	/* Last, for clients that make the calls one by one while hosts try to reconnect. */
	list_for_each(struct target_subsystem, subsystem, subsystems, in_target)
		list_for_each(struct target_listener, listener, &subsystem->listeners, in_subsystem)
			if (!subsystem->is_leaving)
				snapshot_describe_listener(subsystem, listener, calls);
	return 0;
}

const struct snapshot_section snapshot_sections[] = {
	{"nvmfx", NULL, describe_steering},	   {"scheduler", NULL, describe_scheduler},
	{"keyring", NULL, snapshot_describe_keys}, {"bdev", NULL, describe_devices},
	{"nvmf", "bdev", describe_target},	   {0},
};
