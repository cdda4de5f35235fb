/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK's methods that add and remove namespaces, and set their visibility and ANA group. */
#include "daemon/config/backing.h"
#include "daemon/drive/methods.h"
#include "daemon/methods/methods.h"
#include "daemon/methods/nvmf/nvmf.h"
#include "daemon/move/identifiers.h"
#include "daemon/rpc/background.h"
#include "daemon/rpc/bdev.h"
#include "daemon/state/identity.h"
#include "daemon/state/mirror_records.h"
#include "daemon/state/volumes.h"
#include "nvme/support/log.h"
#include "nvme/support/utf8.h"
#include "nvme/target/reservation/file.h"
#include "nvme/target/reservation/reservations.h"

#include <errno.h>

struct new_namespace {
	const char *nqn, *bdev_name;
	uint32_t nsid;
	struct rpc_identifier uuid, nguid, eui64;
	uint32_t ana_group;
	uint64_t size_limit;
	struct rpc_identifier instance_mask;
	bool is_masked, is_read_only, is_shared;
	const char *ptpl_name;

	struct reservation_file ptpl;
	struct rpc_background background;
	struct error ptpl_error;
};

static const struct rpc_param namespace_members[] = {
	{"bdev_name", RPC_TEXT(struct new_namespace, bdev_name), .required = true},
	{"nsid", RPC_NUMBER(struct new_namespace, nsid)},
	{"uuid", RPC_UUID(struct new_namespace, uuid)},
	{"nguid", RPC_HEX(struct new_namespace, nguid, 16)},
	{"eui64", RPC_HEX(struct new_namespace, eui64, 8)},
	{"no_auto_visible", RPC_FLAG(struct new_namespace, is_masked)},
	{"ptpl_file", RPC_TEXT(struct new_namespace, ptpl_name)},
	{"anagrpid", RPC_NUMBER(struct new_namespace, ana_group)},
	{"nvmfx_read_only", RPC_FLAG(struct new_namespace, is_read_only)},
	{"nvmfx_shared", RPC_FLAG(struct new_namespace, is_shared)},
	{"nvmfx_num_blocks", RPC_NUMBER(struct new_namespace, size_limit)},
	{"nvmfx_instance", RPC_HEX(struct new_namespace, instance_mask, 8)},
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

static void warn_of_shared_controller_ids(const struct rpc_service *service,
					  const struct target_subsystem *subsystem, uint32_t nsid)
{
	if (!service->options->is_dry_run &&
	    target_subsystem_next_namespace(subsystem, nsid - 1)->is_shared &&
	    subsystem->min_cntlid == 1 && subsystem->max_cntlid == TARGET_MAX_CNTLID)
		log_warning(
			"%s: namespace %u is shared, but this daemon may use any controller id, "
			"and a host refuses a second path with the same one; give each daemon "
			"its own min_cntlid and max_cntlid",
			subsystem->nqn, nsid);
}

/* At a start, one drive that is being sanitized must not keep the rest from being served. */
static int check_storage(const struct rpc_service *service,
			 const struct target_namespace_options *options, struct error *error)
{
	if (!service->may_block && rpc_check_is_not_sanitizing(options->bdev, error) < 0)
		return error->code;
	if (mirror_records_check_use(service->state, options->bdev, error) < 0)
		return error->code;
	return volumes_check_export(service, options->bdev, error)
		       ?: identity_check_namespace(service->state, options, error);
}

static void export_namespace(struct rpc_call *call, const struct new_namespace *wanted)
{
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);
	struct error error;

	if (!subsystem)
		return;

	struct bdev *bdev = rpc_find_bdev(call->service, wanted->bdev_name, &error);
	uint8_t renewed_identifier[16];
	struct target_namespace_options options = {
		.bdev = bdev,
		.is_pending = bdev && bdev->placeholder_for,
		.nsid = wanted->nsid,
		.reservation_file = wanted->ptpl_name ? &wanted->ptpl : NULL,
		.uuid = bytes_if_given(&wanted->uuid),
		.nguid = bytes_if_given(&wanted->nguid),
		.eui64 = bytes_if_given(&wanted->eui64),
		.ana_group = wanted->ana_group,
		.is_masked = wanted->is_masked,
		.is_read_only = wanted->is_read_only,
		.is_shared = wanted->is_shared,
		.size_limit = wanted->size_limit,
	};
	/* A subsystem that is arriving or has left serves nothing, and keeps its identifiers. */

	memcpy(&options.instance_mask, wanted->instance_mask.bytes, sizeof(options.instance_mask));

	bool may_export = bdev &&
			  (subsystem->forced_ana_state ||
			   identifiers_avoid_lost(call->service->state, &options,
						  renewed_identifier, &error) == 0) &&
			  check_storage(call->service, &options, &error) == 0;
	int nsid = may_export ? target_subsystem_add_namespace(subsystem, &options, &error)
			      : error.code;

	if (nsid > 0) {
		identity_remember_namespace(call->service->state, &options);
		volumes_note_export(call->service, bdev);
		warn_of_shared_controller_ids(call->service, subsystem, nsid);
	}
	if (nsid < 0)
		rpc_fail(call, RPC_INVALID_PARAMS, "%s", error.text);
	else
		rpc_succeed(call, json_object_new_int(nsid));
}

static int choose_ptpl_path(struct rpc_call *call, struct new_namespace *wanted,
			    struct error *error)
{
	if (!*wanted->ptpl_name)
		return error_set(error, -EINVAL, "is empty; name a file, or omit it");
	if (backing_absolute_path(wanted->ptpl_name, wanted->ptpl.path, error) < 0)
		return error->code;
	if (!utf8_is_printable(wanted->ptpl.path))
		return error_set(error, -EILSEQ, "%s: is not plain UTF-8; choose another path",
				 wanted->ptpl.path);
	/* Checked before the read too: a namespace that is being removed may still write it. */
	return target_check_reservation_file_is_free(server_target(call->service->server),
						     &wanted->ptpl, error);
}

static void read_ptpl_file(void *state)
{
	struct new_namespace *wanted = state;

	reservation_file_read(&wanted->ptpl, &wanted->ptpl_error);
}

static void use_ptpl_file(struct rpc_call *call, void *state)
{
	struct new_namespace *wanted = state;
	bool is_dry_run = call->service->options->is_dry_run;

	if (wanted->ptpl_error.code) {
		rpc_fail(call, RPC_INVALID_PARAMS, "ptpl_file: %s", wanted->ptpl_error.text);
		return;
	}
	/*
	 * A dry run makes up the UUIDs of its devices, so it cannot compare those with the owner.
	 */
	if (is_dry_run && (!wanted->uuid.given || wanted->ptpl.is_from_spdk))
		uuid_clear(wanted->ptpl.owner);
	/* Not an error: the reservations that it holds are still worth keeping in force. */
	if (!is_dry_run && !wanted->ptpl.is_writable)
		log_warning("%s: it or its folder cannot be written, so hosts cannot change "
			    "reservations that persist; allow that, or choose another place",
			    wanted->ptpl.path);
	export_namespace(call, wanted);
}

static void add_namespace(struct rpc_call *call, void *state)
{
	struct new_namespace *wanted = state;

	if (!wanted->ptpl_name)
		export_namespace(call, wanted);
	else if (choose_ptpl_path(call, wanted, &wanted->ptpl_error) < 0)
		rpc_fail(call, RPC_INVALID_PARAMS, "ptpl_file: %s", wanted->ptpl_error.text);
	else
		rpc_run_in_background(call, &wanted->background, read_ptpl_file, use_ptpl_file);
}

struct namespace_removal {
	const char *nqn;
	uint32_t nsid;
	struct rpc_removal waiting;
};

static const struct rpc_param remove_namespace_params[] = {
	{"nqn", RPC_TEXT(struct namespace_removal, nqn), .required = true},
	{"nsid", RPC_NUMBER(struct namespace_removal, nsid), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{0},
};

static void remove_namespace(struct rpc_call *call, void *state)
{
	struct namespace_removal *wanted = state;
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);
	struct error error;

	if (subsystem &&
	    target_subsystem_remove_namespace(
		    subsystem, wanted->nsid, rpc_await_removal(call, &wanted->waiting), &error) < 0)
		rpc_fail(call, RPC_INVALID_PARAMS, "%s", error.text);
}

struct namespace_change {
	const char *nqn, *host;
	uint32_t nsid, ana_group;
	struct rpc_access_change waiting;
};

static const struct rpc_param host_params[] = {
	{"nqn", RPC_TEXT(struct namespace_change, nqn), .required = true},
	{"nsid", RPC_NUMBER(struct namespace_change, nsid), .required = true},
	{"host", RPC_TEXT(struct namespace_change, host), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{0},
};

static void set_visibility(struct rpc_call *call, struct namespace_change *wanted, bool visible)
{
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);
	struct error error;

	if (subsystem && target_namespace_show_to_host(
				 subsystem, wanted->nsid, wanted->host, visible,
				 rpc_await_access_change(call, &wanted->waiting), &error) < 0)
		rpc_fail(call, RPC_INVALID_PARAMS, "%s", error.text);
}

static void add_host(struct rpc_call *call, void *state)
{
	set_visibility(call, state, true);
}

static void remove_host(struct rpc_call *call, void *state)
{
	set_visibility(call, state, false);
}

static const struct rpc_param group_params[] = {
	{"nqn", RPC_TEXT(struct namespace_change, nqn), .required = true},
	{"nsid", RPC_NUMBER(struct namespace_change, nsid), .required = true},
	{"anagrpid", RPC_NUMBER(struct namespace_change, ana_group), .minimum = 1,
	 .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{0},
};

static void set_group(struct rpc_call *call, void *state)
{
	struct namespace_change *wanted = state;
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);
	struct error error;

	if (subsystem && target_namespace_set_ana_group(
				 subsystem, wanted->nsid, wanted->ana_group,
				 rpc_await_access_change(call, &wanted->waiting), &error) < 0)
		rpc_fail(call, RPC_INVALID_PARAMS, "%s", error.text);
}

#define STATE RPC_NVMF_STATE(struct namespace_change)

const struct rpc_method rpc_namespace_methods[] = {
	{"nvmf_subsystem_add_ns", add_namespace, add_namespace_params,
	 RPC_NVMF_STATE(struct new_namespace)},
	{"nvmf_subsystem_remove_ns", remove_namespace, remove_namespace_params,
	 RPC_NVMF_STATE(struct namespace_removal)},
	{"nvmf_ns_add_host", add_host, host_params, STATE},
	{"nvmf_ns_remove_host", remove_host, host_params, STATE},
	{"nvmf_subsystem_set_ns_ana_group", set_group, group_params, STATE},
	{0},
};
