/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * SPDK's methods that make block devices. Opening a file or a drive may block for seconds, so a
 * thread does it. The device is then registered on the control thread.
 */
#include "daemon/methods/methods.h"
#include "daemon/rpc/background.h"
#include "daemon/rpc/bdev.h"
#include "daemon/rpc/remote_controller.h"
#include "daemon/state/identity.h"
#include "daemon/state/pending.h"
#include "nvme/pci/binding.h"
#include "nvme/support/rpc_ignored.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define PROTECTION "metadata or protection information (DIF)"

typedef struct bdev *bdev_open_t(struct bdev_set *set, const struct bdev_options *options,
				 struct error *error);

struct opening {
	struct bdev_options options;
	struct rpc_identifier uuid;
	const char *trtype;
	char made_up_name[BDEV_NAME_SIZE];
	char pci_address[PCI_ADDRESS_SIZE];
	struct remote_options remote; /* for PCIe, its trtype is 0 */

	/* The table checks these parameters' types, and rpc_read_remote() the rest. */
	const char *any_text;
	bool any_flag;
	uint32_t any_number;

	bdev_open_t *open;    /* NULL for a controller */
	struct bdev *sibling; /* if the controller is open, and only `nsid` is to be */
	uint32_t nsid;
	int failure_code; /* 0: the errno */
	struct bdev_set *set;
	struct rpc_background background;

	int count; /* of `bdevs`, or a negative errno */
	struct bdev *bdevs[MAX_DRIVE_NAMESPACES];
	json_object *strangers; /* the names of those that are other storage than was there */
	struct error error;
};

static void fail(struct rpc_call *call, void *state)
{
	const struct opening *opening = state;

	rpc_fail(call, opening->failure_code ?: opening->error.code, "%s", opening->error.text);
}

static void open_devices(void *state)
{
	struct opening *opening = state;

	if (opening->open) {
		opening->bdevs[0] = opening->open(opening->set, &opening->options, &opening->error);
		opening->count = opening->bdevs[0] ? 1 : opening->error.code;
	} else if (opening->sibling) {
		opening->bdevs[0] = bdev_open_sibling(opening->sibling, opening->options.name,
						      opening->nsid, &opening->error);
		opening->count = opening->bdevs[0] ? 1 : opening->error.code;
	} else if (opening->remote.address.trtype) {
		opening->count =
			bdev_open_remote(opening->set, opening->options.name, &opening->remote,
					 opening->bdevs, MAX_DRIVE_NAMESPACES, &opening->error);
	} else {
		opening->count = bdev_open_nvme(opening->set, &opening->options, opening->bdevs,
						MAX_DRIVE_NAMESPACES, &opening->error);
	}
}

static void close_devices(void *state)
{
	struct opening *opening = state;

	for (int i = 0; i < opening->count; i++)
		bdev_close(opening->bdevs[i]);
}

/* Registers all of the devices, or none. */
static int register_devices(struct opening *opening)
{
	for (int added = 0; added < opening->count; added++) {
		if (bdev_set_add(opening->set, opening->bdevs[added], &opening->error) == 0)
			continue;
		while (added)
			bdev_set_remove(opening->set, opening->bdevs[--added]);
		return opening->error.code;
	}
	return 0;
}

/* What has served before, or whose place other storage has taken, is pending instead. */
static void fail_or_wait(struct rpc_call *call, void *state)
{
	struct opening *opening = state;
	struct state *records = call->service->state;
	struct pending *pending = pending_of_attempt(records, call->params);
	json_object *result = NULL;

	if (pending) {
		json_object_put(pending->strangers);
		pending->strangers = json_object_get(opening->strangers);
		opening->failure_code = 0;
	} else if (records && opening->options.source) {
		result = pending_add(records, call->method->name, call->params, opening->strangers,
				     &opening->error);
	}
	json_object_put(opening->strangers);
	if (result)
		rpc_succeed(call, result);
	else
		fail(call, opening);
}

static int settle_identities(struct rpc_call *call, struct opening *opening, bool must_match)
{
	for (int i = 0; i < opening->count; i++) {
		if (identity_settle(call->service->state, call->params, opening->bdevs[i],
				    must_match, &opening->error) == 0)
			continue;
		opening->strangers = opening->strangers ?: json_object_new_array();
		json_append(opening->strangers, json_object_new_string(opening->bdevs[i]->name));
	}
	return opening->strangers ? opening->error.code : 0;
}

static int admit_devices(struct rpc_call *call, struct opening *opening)
{
	struct state *records = opening->options.source ? call->service->state : NULL;
	struct pending *pending = pending_of_attempt(records, call->params);

	if (records && settle_identities(call, opening, pending) < 0)
		return opening->error.code;
	if (pending)
		return pending_replace(pending, opening->bdevs, opening->count, &opening->error);
	if (register_devices(opening) < 0)
		return opening->error.code;
	for (int i = 0; records && i < opening->count; i++)
		identity_remember(records, call->params, opening->bdevs[i]);
	return 0;
}

static void finish_opening(struct rpc_call *call, void *state)
{
	struct opening *opening = state;

	if (opening->count < 0) {
		fail_or_wait(call, opening);
	} else if (admit_devices(call, opening) < 0) {
		rpc_run_in_background(call, &opening->background, close_devices, fail_or_wait);
	} else if (pending_of_attempt(call->service->state, call->params)) {
		rpc_succeed_with_true(call);
	} else if (opening->open) {
		rpc_succeed(call, json_object_new_string(opening->bdevs[0]->name));
	} else {
		json_object *names = json_object_new_array();

		for (int i = 0; i < opening->count; i++)
			json_append(names, json_object_new_string(opening->bdevs[i]->name));
		rpc_succeed(call, names);
	}
}

static void start_opening(struct rpc_call *call, struct opening *opening, bdev_open_t *open)
{
	opening->open = open;
	opening->set = server_bdevs(call->service->server);
	memcpy(opening->options.uuid, opening->uuid.bytes, sizeof(opening->options.uuid));

	/* Registering checks this too, but only after the memory or the file has been taken. */
	const struct bdev *namesake =
		open ? bdev_set_find(opening->set, opening->options.name) : NULL;
	const struct state *records = call->service->state;

	if (records && opening->options.source && !*records->directory.path) {
		error_set(&opening->error, -EROFS,
			  "%.200s: a file or drive needs a state directory, which keeps hosts from "
			  "taking it for another: %.450s",
			  opening->options.source, records->directory.why_none.text);
		fail(call, opening);
	} else if (namesake && !pending_of_attempt(records, call->params)) {
		error_set(&opening->error, -EEXIST, "bdev \"%s\" %s; choose another name",
			  namesake->name,
			  namesake->is_leaving ? "is still being deleted" : "exists");
		fail(call, opening);
	} else if (opening->options.source) {
		rpc_run_in_background(call, &opening->background, open_devices, finish_opening);
	} else {
		open_devices(opening);
		finish_opening(call, opening);
	}
}

static const struct rpc_param malloc_params[] = {
	{"name", RPC_TEXT(struct opening, options.name)},
	{"num_blocks", RPC_NUMBER(struct opening, options.block_count), .required = true},
	{"block_size", RPC_NUMBER(struct opening, options.block_size), .required = true},
	{"physical_block_size", RPC_NUMBER(struct opening, options.physical_block_size)},
	{"uuid", RPC_UUID(struct opening, uuid)},
	{"md_size", RPC_REFUSED(PROTECTION)},
	{"md_interleave", RPC_REFUSED(PROTECTION)},
	{"dif_type", RPC_REFUSED(PROTECTION)},
	{"dif_is_head_of_md", RPC_REFUSED(PROTECTION)},
	{"dif_pi_format", RPC_REFUSED(PROTECTION)},
	{"nvmfx_shared", RPC_REFUSED("sharing a RAM disk, which no other daemon can reach")},
	{"numa_id", RPC_IGNORED},
	{"optimal_io_boundary", RPC_IGNORED},
	{0},
};

static void create_malloc(struct rpc_call *call, void *state)
{
	struct opening *opening = state;

	while (!opening->options.name) {
		snprintf(opening->made_up_name, sizeof(opening->made_up_name), "Malloc%u",
			 call->service->next_malloc_number++);
		if (!bdev_set_find(server_bdevs(call->service->server), opening->made_up_name))
			opening->options.name = opening->made_up_name;
	}
	start_opening(call, opening, bdev_open_ram);
}

static const struct rpc_param null_params[] = {
	{"name", RPC_TEXT(struct opening, options.name), .required = true},
	{"num_blocks", RPC_NUMBER(struct opening, options.block_count), .required = true},
	{"block_size", RPC_NUMBER(struct opening, options.block_size), .required = true},
	{"physical_block_size", RPC_NUMBER(struct opening, options.physical_block_size)},
	{"uuid", RPC_UUID(struct opening, uuid)},
	{"md_size", RPC_REFUSED(PROTECTION)},
	{"dif_type", RPC_REFUSED(PROTECTION)},
	{"dif_is_head_of_md", RPC_REFUSED(PROTECTION)},
	{"dif_pi_format", RPC_REFUSED(PROTECTION)},
	{"optimal_write_size", RPC_IGNORED},
	{"preferred_unmap_alignment", RPC_IGNORED},
	{"preferred_unmap_granularity", RPC_IGNORED},
	{"preferred_write_alignment", RPC_IGNORED},
	{"preferred_write_granularity", RPC_IGNORED},
	{0},
};

static void create_null(struct rpc_call *call, void *state)
{
	start_opening(call, state, bdev_open_null);
}

static const struct rpc_param file_params[] = {
	{"name", RPC_TEXT(struct opening, options.name), .required = true},
	{"filename", RPC_TEXT(struct opening, options.source), .required = true},
	{"block_size", RPC_NUMBER(struct opening, options.block_size)},
	{"uuid", RPC_UUID(struct opening, uuid)},
	{"readonly", RPC_FLAG(struct opening, options.is_read_only)},
	{"nvmfx_shared", RPC_FLAG(struct opening, options.is_shared)},
	{"fallocate", RPC_FLAG(struct opening, any_flag)},
	{"nowait", RPC_IGNORED},
	{0},
};

static bool forbids_fallocate(const json_object *params)
{
	return json_get(params, "fallocate") && !json_get_flag(params, "fallocate");
}

static void create_aio(struct rpc_call *call, void *state)
{
	struct opening *opening = state;

	opening->options.product_name = AIO_PRODUCT_NAME;
	opening->options.keeps_allocation = forbids_fallocate(call->params);
	start_opening(call, opening, bdev_open_file);
}

static void create_uring(struct rpc_call *call, void *state)
{
	struct opening *opening = state;

	opening->options.product_name = URING_PRODUCT_NAME;
	opening->options.keeps_allocation = forbids_fallocate(call->params);
	opening->failure_code = RPC_INTERNAL_ERROR;
	start_opening(call, opening, bdev_open_file);
}

static const struct rpc_param attach_params[] = {
	{"name", RPC_TEXT(struct opening, options.name), .required = true},
	{"trtype", RPC_TEXT(struct opening, trtype), .required = true},
	{"traddr", RPC_TEXT(struct opening, options.source), .required = true},
	{"prchk_guard", RPC_REFUSED(PROTECTION)},
	{"prchk_reftag", RPC_REFUSED(PROTECTION)},
	{"psk", RPC_REFUSED("TLS")},
	{"dhchap_key", RPC_REFUSED("DH-HMAC-CHAP")},
	{"dhchap_ctrlr_key", RPC_REFUSED("DH-HMAC-CHAP")},
	{"adrfam", RPC_TEXT(struct opening, any_text)},
	{"allow_unrecognized_csi", RPC_IGNORED},
	{"ctrlr_loss_timeout_sec", RPC_FIELD(rpc_decode_timeout, struct opening, any_number)},
	{"ddgst", RPC_FLAG(struct opening, any_flag)},
	{"nvmfx_isolate", RPC_FLAG(struct opening, any_flag)},
	{"disable_sq_flow_control", RPC_IGNORED},
	{"fabrics_connect_timeout_us", RPC_IGNORED},
	{"fast_io_fail_timeout_sec", RPC_NUMBER(struct opening, any_number)},
	{"hdgst", RPC_FLAG(struct opening, any_flag)},
	{"hostaddr", RPC_TEXT(struct opening, any_text)},
	{"hostnqn", RPC_TEXT(struct opening, any_text)},
	{"hostsvcid", RPC_TEXT(struct opening, any_text)},
	{"max_bdevs", RPC_IGNORED},
	{"multipath", RPC_IGNORED},
	{"multipath_opts", RPC_IGNORED},
	{"num_io_queues", RPC_IGNORED},
	{"priority", RPC_IGNORED},
	{"reconnect_delay_sec", RPC_NUMBER(struct opening, any_number)},
	{"subnqn", RPC_TEXT(struct opening, any_text)},
	{"trsvcid", RPC_TEXT(struct opening, any_text)},
	{0},
};

static int read_location(const json_object *params, struct opening *opening, struct error *error)
{
	if (rpc_names_remote(params))
		return rpc_read_remote(params, &opening->remote, error);
	if (rpc_check_drive_transport(opening->trtype, error) < 0)
		return error->code;
	if (pci_address_normalize(opening->options.source, opening->pci_address, error) < 0)
		return error_prefix(error, "traddr");
	opening->options.source = opening->pci_address;
	return 0;
}

static int check_is_new(struct bdev_set *set, const struct opening *opening, struct error *error)
{
	const char *name = opening->options.name;

	list_for_each(struct bdev, bdev, bdev_set_devices(set), in_set) {
		if (!bdev->drive_nsid)
			continue;
		if (strcmp(bdev->source, opening->pci_address) == 0)
			return error_set(error, -EALREADY, "%s is attached already; use bdev %s",
					 bdev->source, bdev->name);
		if (rpc_bdev_is_of_controller(bdev, name))
			return error_set(
				error, -EALREADY,
				"A controller named %s already exists; choose another name", name);
	}
	return 0;
}

/* The table has the parameters of every transport. */
static void log_foreign_params(const struct rpc_call *call, const struct opening *opening)
{
	static const struct rpc_param of_tcp[] = {
		{"hdgst", RPC_FIXED(false)}, {"ddgst", RPC_FIXED(false)}, {0}};
	static const struct rpc_param of_fabrics[] = {
		{"adrfam", RPC_IGNORED},
		{"trsvcid", RPC_IGNORED},
		{"subnqn", RPC_IGNORED},
		{"hostnqn", RPC_IGNORED},
		{"hostaddr", RPC_IGNORED},
		{"hostsvcid", RPC_IGNORED},
		{"ctrlr_loss_timeout_sec", RPC_FIXED(0)},
		{"reconnect_delay_sec", RPC_FIXED(0)},
		{"fast_io_fail_timeout_sec", RPC_FIXED(0)},
		{"nvmfx_isolate", RPC_FIXED(false)},
		{0},
	};

	if (opening->remote.address.trtype != NVMF_TRTYPE_TCP)
		rpc_params_log_ignored("a controller that is not on TCP", of_tcp, call->params);
	if (!opening->remote.address.trtype)
		rpc_params_log_ignored("a PCIe drive", of_fabrics, call->params);
}

/* A detach waits for the attempt, so the device that this finds stays open. */
static int find_sibling(struct bdev_set *set, struct opening *opening, struct error *error)
{
	list_for_each(struct bdev, bdev, bdev_set_devices(set), in_set) {
		if (bdev->kind == BDEV_NVME && !bdev->is_leaving &&
		    rpc_bdev_is_of_controller(bdev, opening->options.name)) {
			opening->sibling = bdev;
			return 0;
		}
	}
	return error_set(error, -ENODEV, "controller %s has been detached; attach it again",
			 opening->options.name);
}

static void attach_controller(struct rpc_call *call, void *state)
{
	struct opening *opening = state;
	struct bdev_set *set = server_bdevs(call->service->server);
	const struct pending *pending = pending_of_attempt(call->service->state, call->params);
	struct error error;

	opening->nsid = pending ? pending->lost_nsid : 0;
	if (read_location(call->params, opening, &error) < 0 ||
	    (!pending && check_is_new(set, opening, &error) < 0) ||
	    (opening->nsid && find_sibling(set, opening, &error) < 0)) {
		rpc_fail(call, error.code, "%s", error.text);
		return;
	}
	log_foreign_params(call, opening);
	start_opening(call, opening, NULL);
}

#define OPENING .state_size = sizeof(struct opening), .bad_params_code = RPC_INTERNAL_ERROR

const struct rpc_method rpc_bdev_create_methods[] = {
	{"bdev_malloc_create", create_malloc, malloc_params, OPENING},
	{"bdev_null_create", create_null, null_params, OPENING},
	{"bdev_aio_create", create_aio, file_params, OPENING},
	{"bdev_uring_create", create_uring, file_params, OPENING},
	{"bdev_nvme_attach_controller", attach_controller, attach_params, OPENING},
	{0},
};
