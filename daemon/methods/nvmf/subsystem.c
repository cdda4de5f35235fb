/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK's methods for subsystems and the hosts that they admit. */
#include "daemon/methods/methods.h"
#include "daemon/methods/nvmf/nvmf.h"
#include "daemon/rpc/describe.h"
#include "daemon/subsystem_move/record.h"
#include "nvme/support/clock.h"

#include <errno.h>
#include <string.h>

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

/* SPDK refuses these while it decodes the parameters, and so with another error code. */
static bool has_overlong_text(const struct target_subsystem_options *options)
{
	const struct nvme_id_ctrl *identify;

	return strlen(options->serial_number ?: "") > sizeof(identify->sn) ||
	       strlen(options->model_number ?: "") > sizeof(identify->mn);
}

static int add_subsystem(struct rpc_service *service,
			 const struct target_subsystem_options *options, struct error *error)
{
	struct target_subsystem *subsystem =
		target_add_subsystem(server_target(service->server), options, error);

	if (!subsystem)
		return error->code;
	subsystem_move_apply(service->state, subsystem);
	return 0;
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
			 "leave one of them out");
	else if (add_subsystem(call->service, options, &error) < 0)
		rpc_fail(call, has_overlong_text(options) ? RPC_INVALID_PARAMS : RPC_INTERNAL_ERROR,
			 "%s", error.text);
	else
		rpc_succeed_with_true(call);
}

struct removal_params {
	const char *nqn, *host;
	uint64_t timeout_ms;
	struct rpc_removal waiting;
};

static const struct rpc_param delete_params[] = {
	{"nqn", RPC_TEXT(struct removal_params, nqn), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{0},
};

static int check_namespaces_stay(const struct target_subsystem *subsystem, struct error *error)
{
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid))
		if (target_check_namespace_stays(each, error) < 0)
			return error->code;
	return 0;
}

static void delete_subsystem(struct rpc_call *call, void *state)
{
	struct removal_params *wanted = state;
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);
	struct error error;

	if (!subsystem)
		return;
	if (check_namespaces_stay(subsystem, &error) < 0)
		rpc_fail(call, error.code, "%s", error.text);
	else if (subsystem->is_discovery)
		rpc_fail(call, RPC_INVALID_PARAMS,
			 "nqn: the discovery subsystem cannot be deleted; to keep hosts out of it, "
			 "use nvmf_subsystem_allow_any_host");
	else
		server_delete_subsystem(call->service->server, subsystem,
					rpc_await_removal(call, &wanted->waiting));
}

static const struct rpc_param remove_host_params[] = {
	{"nqn", RPC_TEXT(struct removal_params, nqn), .required = true},
	{"host", RPC_TEXT(struct removal_params, host), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{"timeout_ms", RPC_NUMBER(struct removal_params, timeout_ms)},
	{0},
};

static void remove_host(struct rpc_call *call, void *state)
{
	struct removal_params *wanted = state;
	struct target_removal *removal = rpc_await_removal(call, &wanted->waiting);
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);
	struct error error;

	if (!subsystem)
		return;
	removal->timeout = MIN(wanted->timeout_ms, UINT32_MAX) * MILLISECOND;
	if (target_subsystem_remove_host(subsystem, wanted->host, removal, &error) < 0)
		rpc_fail(call, RPC_INTERNAL_ERROR, "%s", error.text);
}

struct any_host_params {
	const char *nqn;
	bool allow_any_host;
	struct rpc_removal waiting;
};

static const struct rpc_param allow_any_host_params[] = {
	{"nqn", RPC_TEXT(struct any_host_params, nqn), .required = true},
	{"allow_any_host", RPC_FLAG(struct any_host_params, allow_any_host), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{0},
};

static void allow_any_host(struct rpc_call *call, void *state)
{
	struct any_host_params *wanted = state;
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

static void describe_visibility(const struct target_namespace *namespace, json_object *object)
{
	if (!namespace->is_masked)
		return;

	json_object *hosts = json_set(object, "nvmfx_hosts", json_object_new_array());

	list_for_each(struct namespace_viewer, viewer, &namespace->viewers, in_namespace)
		json_set_text(json_append(hosts, json_object_new_object()), "nqn", viewer->nqn);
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
		describe_visibility(namespace, object);
		if (namespace->is_pending)
			json_set_flag(object, "nvmfx_pending", true);
	}
	return list;
}

/* Not within `listen_addresses`, which clients pass on to other methods. */
static void describe_listeners_tls(json_object *object, const struct target_subsystem *subsystem)
{
	list_for_each(struct target_listener, listener, &subsystem->listeners, in_subsystem) {
		const char *name = listener->tls == LISTENER_TLS_REQUIRED ? "nvmfx_tls_required"
									  : "nvmfx_tls_optional";

		if (listener->tls != LISTENER_TLS_PER_HOST)
			json_append(json_get(object, name)
					    ?: json_set(object, name, json_object_new_array()),
				    rpc_describe_address(&listener->address));
	}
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
	describe_listeners_tls(object, subsystem);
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
	{"nvmf_delete_subsystem", delete_subsystem, delete_params,
	 RPC_NVMF_STATE(struct removal_params)},
	{"nvmf_subsystem_remove_host", remove_host, remove_host_params,
	 RPC_NVMF_STATE(struct removal_params)},
	{"nvmf_subsystem_allow_any_host", allow_any_host, allow_any_host_params,
	 RPC_NVMF_STATE(struct any_host_params)},
	{"nvmf_get_subsystems", get_subsystems, get_params, RPC_NVMF_STATE(struct query)},
	{0},
};
