/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK's methods for subsystems and their namespaces and hosts. */
#include "daemon/methods/access.h"
#include "daemon/methods/auth.h"
#include "daemon/methods/nvmf.h"
#include "daemon/methods/ptpl_file.h"
#include "daemon/rpc/bdev.h"
#include "daemon/state/identity.h"
#include "nvme/support/clock.h"

#include "daemon/methods/methods.h"
#include "daemon/rpc/describe.h"
#include <errno.h>
#include <string.h>

struct target_subsystem *rpc_find_subsystem(struct rpc_call *call, const char *nqn,
					    int failure_code)
{
	struct target_subsystem *subsystem =
		target_find_subsystem(server_target(call->service->server), nqn);

	if (!subsystem)
		rpc_fail(call, failure_code,
			 "nqn: there is no subsystem \"%.300s\"; nvmf_get_subsystems lists them",
			 nqn);
	return subsystem;
}

struct target_subsystem *rpc_find_subsystem_to_change(struct rpc_call *call, const char *nqn)
{
	struct target_subsystem *subsystem = rpc_find_subsystem(call, nqn, RPC_INVALID_PARAMS);

	if (!subsystem || !subsystem->is_leaving)
		return subsystem;
	rpc_fail(call, RPC_INTERNAL_ERROR,
		 "subsystem %s is being deleted, and waits for its devices to finish I/O", nqn);
	return NULL;
}

static void removal_done(struct target_removal *removal)
{
	struct rpc_call *call = container_of(removal, struct rpc_removal, removal)->call;

	if (removal->timed_out)
		rpc_fail(call, RPC_INTERNAL_ERROR,
			 "Timeout reached during host removal: the host is removed and cut off, "
			 "but a device has yet to finish its I/O");
	else
		rpc_succeed_with_true(call);
}

struct target_removal *rpc_await_removal(struct rpc_call *call, struct rpc_removal *waiting)
{
	waiting->call = call;
	waiting->removal.done = removal_done;
	return &waiting->removal;
}

static const struct rpc_param create_params[] = {
	{"nqn", RPC_TEXT(struct target_subsystem_options, nqn), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{"serial_number", RPC_TEXT(struct target_subsystem_options, serial_number)},
	{"model_number", RPC_TEXT(struct target_subsystem_options, model_number)},
	{"allow_any_host", RPC_FLAG(struct target_subsystem_options, allow_any_host)},
	{"max_namespaces", RPC_NUMBER(struct target_subsystem_options, max_namespaces)},
	{"min_cntlid", RPC_NUMBER(struct target_subsystem_options, min_cntlid), .minimum = 1},
	{"max_cntlid", RPC_NUMBER(struct target_subsystem_options, max_cntlid), .minimum = 1},
	{"ana_reporting", RPC_FLAG(struct target_subsystem_options, reports_ana)},
	{"nvmfx_optimized_ana", RPC_FLAG(struct target_subsystem_options, has_default_ana_group)},
	{"nvmfx_first_address", RPC_FLAG(struct target_subsystem_options, admits_first_address)},
	{"passthrough", RPC_REFUSED("passing commands through to a drive")},
	{"admin_label", RPC_IGNORED},
	{"dmrsl", RPC_IGNORED},
	{"enable_nssr", RPC_IGNORED},
	{"max_discard_size_kib", RPC_IGNORED},
	{"max_write_zeroes_size_kib", RPC_IGNORED},
	{"wzsl", RPC_IGNORED},
	{0},
};

/* SPDK finds these while it decodes the parameters, which gives them another code. */
static bool has_overlong_text(const struct target_subsystem_options *options)
{
	const struct nvme_id_ctrl *identify;

	return strlen(options->serial_number ?: "") > sizeof(identify->sn) ||
	       strlen(options->model_number ?: "") > sizeof(identify->mn);
}

static void create_subsystem(struct rpc_call *call, void *state)
{
	const struct target_subsystem_options *options = state;
	unsigned max_cntlid = options->max_cntlid ?: TARGET_MAX_CNTLID;
	struct error error;

	if (options->min_cntlid > max_cntlid || max_cntlid > TARGET_MAX_CNTLID)
		rpc_fail(call, RPC_INVALID_PARAMS,
			 "min_cntlid and max_cntlid must be in that order, from 1 to %u",
			 TARGET_MAX_CNTLID);
	else if (options->admits_first_address && options->allow_any_host)
		rpc_fail(call, RPC_INVALID_PARAMS,
			 "allow_any_host would let in hosts that nvmfx_first_address keeps out; "
			 "leave "
			 "one of them out");
	else if (!target_add_subsystem(server_target(call->service->server), options, &error))
		rpc_fail(call, has_overlong_text(options) ? RPC_INVALID_PARAMS : RPC_INTERNAL_ERROR,
			 "%s", error.text);
	else
		rpc_succeed_with_true(call);
}

struct departure {
	const char *nqn, *host;
	uint32_t nsid;
	uint64_t timeout_ms;
	struct rpc_removal waiting;
};

static const struct rpc_param delete_params[] = {
	{"nqn", RPC_TEXT(struct departure, nqn), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{0},
};

static void delete_subsystem(struct rpc_call *call, void *state)
{
	struct departure *wanted = state;
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);

	if (!subsystem)
		return;
	if (subsystem->is_discovery)
		rpc_fail(call, RPC_INVALID_PARAMS,
			 "nqn: the discovery subsystem cannot be deleted; to keep hosts out of it, "
			 "use nvmf_subsystem_allow_any_host");
	else
		server_delete_subsystem(call->service->server, subsystem,
					rpc_await_removal(call, &wanted->waiting));
}

struct new_namespace {
	struct rpc_ptpl_file ptpl; /* must be first */
	const char *nqn, *bdev_name;
	uint32_t nsid;
	struct rpc_identifier uuid, nguid, eui64;
	uint32_t ana_group;
	bool is_masked, is_read_only, is_shared;
};

static const struct rpc_param namespace_members[] = {
	{"bdev_name", RPC_TEXT(struct new_namespace, bdev_name), .required = true},
	{"nsid", RPC_NUMBER(struct new_namespace, nsid)},
	{"uuid", RPC_UUID(struct new_namespace, uuid)},
	{"nguid", RPC_HEX(struct new_namespace, nguid, 16)},
	{"eui64", RPC_HEX(struct new_namespace, eui64, 8)},
	{"no_auto_visible", RPC_FLAG(struct new_namespace, is_masked)},
	{"ptpl_file", RPC_TEXT(struct new_namespace, ptpl.name)},
	{"anagrpid", RPC_NUMBER(struct new_namespace, ana_group)},
	{"nvmfx_read_only", RPC_FLAG(struct new_namespace, is_read_only)},
	{"nvmfx_shared", RPC_FLAG(struct new_namespace, is_shared)},
	{"hide_metadata", RPC_IGNORED},
	{0},
};

static const struct rpc_param add_namespace_params[] = {
	{"nqn", RPC_TEXT(struct new_namespace, nqn), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{"namespace", RPC_OBJECT(namespace_members), .required = true},
	{0},
};

static const uint8_t *bytes_if_given(const struct rpc_identifier *identifier)
{
	return identifier->given ? identifier->bytes : NULL;
}

static void export_namespace(struct rpc_call *call, void *state)
{
	const struct new_namespace *wanted = state;
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);
	struct error error;

	if (!subsystem)
		return;

	struct bdev *bdev = rpc_find_bdev(call->service, wanted->bdev_name, &error);
	const struct target_namespace_options options = {
		.bdev = bdev,
		.is_pending = bdev && bdev->kind == BDEV_PLACEHOLDER,
		.nsid = wanted->nsid,
		.reservation_file = wanted->ptpl.name ? &wanted->ptpl.file : NULL,
		.uuid = bytes_if_given(&wanted->uuid),
		.nguid = bytes_if_given(&wanted->nguid),
		.eui64 = bytes_if_given(&wanted->eui64),
		.ana_group = wanted->ana_group,
		.is_masked = wanted->is_masked,
		.is_read_only = wanted->is_read_only,
		.is_shared = wanted->is_shared,
	};
	int nsid = bdev && identity_check_namespace(call->service->state, &options, &error) == 0
			   ? target_subsystem_add_namespace(subsystem, &options, &error)
			   : error.code;

	if (nsid > 0) {
		identity_remember_namespace(call->service->state, &options);
		rpc_warn_of_shared_controller_ids(call->service, subsystem, nsid);
	}
	if (nsid < 0)
		rpc_fail(call, RPC_INVALID_PARAMS, "%s", error.text);
	else
		rpc_succeed(call, json_object_new_int(nsid));
}

static void add_namespace(struct rpc_call *call, void *state)
{
	rpc_read_ptpl_file(call, ((struct new_namespace *)state)->uuid.given, export_namespace);
}

static const struct rpc_param remove_namespace_params[] = {
	{"nqn", RPC_TEXT(struct departure, nqn), .required = true},
	{"nsid", RPC_NUMBER(struct departure, nsid), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{0},
};

static void remove_namespace(struct rpc_call *call, void *state)
{
	struct departure *wanted = state;
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);
	struct error error;

	if (subsystem &&
	    target_subsystem_remove_namespace(
		    subsystem, wanted->nsid, rpc_await_removal(call, &wanted->waiting), &error) < 0)
		rpc_fail(call, RPC_INVALID_PARAMS, "%s", error.text);
}

static const struct rpc_param remove_host_params[] = {
	{"nqn", RPC_TEXT(struct departure, nqn), .required = true},
	{"host", RPC_TEXT(struct departure, host), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{"timeout_ms", RPC_NUMBER(struct departure, timeout_ms)},
	{0},
};

static void remove_host(struct rpc_call *call, void *state)
{
	struct departure *wanted = state;
	struct target_removal *removal = rpc_await_removal(call, &wanted->waiting);
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);
	struct error error;

	if (!subsystem)
		return;
	removal->timeout = MIN(wanted->timeout_ms, UINT32_MAX) * MILLISECOND;
	if (target_subsystem_remove_host(subsystem, wanted->host, removal, &error) < 0)
		rpc_fail(call, RPC_INTERNAL_ERROR, "%s", error.text);
}

struct openness {
	const char *nqn;
	bool allow_any_host;
	struct rpc_removal waiting;
};

static const struct rpc_param allow_any_host_params[] = {
	{"nqn", RPC_TEXT(struct openness, nqn), .required = true},
	{"allow_any_host", RPC_FLAG(struct openness, allow_any_host), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{0},
};

static void allow_any_host(struct rpc_call *call, void *state)
{
	struct openness *wanted = state;
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);

	if (!subsystem)
		return;
	target_subsystem_allow_any_host(subsystem, wanted->allow_any_host);
	if (!target_enforce_access(subsystem, rpc_await_removal(call, &wanted->waiting)))
		rpc_succeed_with_true(call);
}

/* SPDK leaves out an identifier that is zero. */
static void set_hex_unless_zero(json_object *object, const char *key, const uint8_t *bytes,
				size_t count)
{
	static const uint8_t zeros[NVME_NIDT_NGUID_LEN];

	if (memcmp(bytes, zeros, count) != 0)
		json_set(object, key, rpc_new_hex(bytes, count));
}

static json_object *describe_namespaces(const struct target_subsystem *subsystem)
{
	const struct target_namespace *namespace = target_subsystem_next_namespace(subsystem, 0);
	json_object *list = json_object_new_array();

	for (; namespace; namespace = target_subsystem_next_namespace(subsystem, namespace->nsid)) {
		json_object *object = json_append(list, json_object_new_object());

		json_set_number(object, "nsid", namespace->nsid);
		json_set_text(object, "bdev_name", namespace->bdev->name);
		json_set_text(object, "name", namespace->bdev->name);
		set_hex_unless_zero(object, "nguid", namespace->nguid, sizeof(namespace->nguid));
		set_hex_unless_zero(object, "eui64", namespace->eui64, sizeof(namespace->eui64));
		json_set(object, "uuid", rpc_new_uuid(namespace->uuid));
		rpc_describe_namespace_access(namespace, object);
		rpc_describe_namespace_viewers(namespace, object);
		if (namespace->is_pending)
			json_set_flag(object, "nvmfx_pending", true);
	}
	return list;
}

static json_object *describe_subsystem(const struct target_subsystem *subsystem)
{
	json_object *object = json_object_new_object();
	json_object *addresses = json_object_new_array(), *hosts = json_object_new_array();

	list_for_each(struct target_listener, listener, &subsystem->listeners, in_subsystem)
		json_append(addresses, rpc_describe_address(&listener->address));
	list_for_each(struct target_allowed_host, host, &subsystem->allowed_hosts, in_subsystem) {
		json_object *entry = json_append(hosts, json_object_new_object());

		json_set_text(entry, "nqn", host->nqn);
		rpc_describe_host_keys(entry, host);
	}
	json_set_text(object, "nqn", subsystem->nqn);
	json_set_text(object, "subtype", subsystem->is_discovery ? "Discovery" : "NVMe");
	json_set(object, "listen_addresses", addresses);
	json_set_flag(object, "allow_any_host", subsystem->allow_any_host);
	json_set(object, "hosts", hosts);
	if (subsystem->admits_first_address)
		json_set_text(object, "nvmfx_first_address", subsystem->first_address);
	if (subsystem->is_discovery)
		return object;
	json_set_text(object, "serial_number", subsystem->serial_number);
	json_set_text(object, "model_number", subsystem->model_number);
	json_set_number(object, "max_namespaces", subsystem->max_namespaces);
	json_set_flag(object, "passthrough", false);
	json_set_number(object, "min_cntlid", subsystem->min_cntlid);
	json_set_number(object, "max_cntlid", subsystem->max_cntlid);
	json_set_number(object, "dmrsl", 0); /* no limit */
	json_set_number(object, "wzsl", 0);
	json_set(object, "namespaces", describe_namespaces(subsystem));
	return object;
}

struct query {
	const char *nqn;
};

static const struct rpc_param get_params[] = {
	{"nqn", RPC_TEXT(struct query, nqn)},
	{"tgt_name", RPC_TARGET_NAME},
	{0},
};

static void get_subsystems(struct rpc_call *call, void *state)
{
	struct list *subsystems = target_subsystems(server_target(call->service->server));
	const char *nqn = ((struct query *)state)->nqn;
	const struct target_subsystem *only = nqn ? rpc_find_subsystem(call, nqn, -ENODEV) : NULL;

	if (nqn && !only)
		return;

	json_object *list = json_object_new_array();

	list_for_each(struct target_subsystem, subsystem, subsystems, in_target)
		if (!only || subsystem == only)
			json_append(list, describe_subsystem(subsystem));
	rpc_succeed(call, list);
}

const struct rpc_method rpc_subsystem_methods[] = {
	{"nvmf_create_subsystem", create_subsystem, create_params,
	 RPC_NVMF_STATE(struct target_subsystem_options)},
	{"nvmf_subsystem_add_ns", add_namespace, add_namespace_params,
	 RPC_NVMF_STATE(struct new_namespace)},
	{"nvmf_delete_subsystem", delete_subsystem, delete_params,
	 RPC_NVMF_STATE(struct departure)},
	{"nvmf_subsystem_remove_ns", remove_namespace, remove_namespace_params,
	 RPC_NVMF_STATE(struct departure)},
	{"nvmf_subsystem_remove_host", remove_host, remove_host_params,
	 RPC_NVMF_STATE(struct departure)},
	{"nvmf_subsystem_allow_any_host", allow_any_host, allow_any_host_params,
	 RPC_NVMF_STATE(struct openness)},
	{"nvmf_get_subsystems", get_subsystems, get_params, RPC_NVMF_STATE(struct query)},
	{0},
};
