/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * SPDK's methods that delete, resize and limit block devices. One that is exported first loses its
 * namespace. Closing it syncs a file or shuts a drive down, so a thread does that.
 */
#include "daemon/methods/methods.h"
#include "daemon/rpc/background.h"
#include "daemon/rpc/bdev.h"
#include "daemon/rpc/remote_controller.h"
#include "daemon/state/retry.h"
#include "nvme/pci/binding.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

struct change {
	const char *name, *trtype, *traddr;
	uint64_t new_size_mib;
	uint64_t limits[BDEV_LIMIT_COUNT];

	struct rpc_call *call;
	struct rpc_background background;
	struct bdev *bdevs[MAX_DRIVE_NAMESPACES];
	unsigned count, awaited;
	struct target_removal removal;
	uint64_t block_count;
	struct error error;
};

static void fail(struct rpc_call *call, const struct change *change)
{
	rpc_fail(call, change->error.code, "%s", change->error.text);
}

static int check_is_free_to_change(struct rpc_call *call, const struct bdev *bdev,
				   struct error *error)
{
	if (bdev->is_being_measured)
		return error_set(error, -EBUSY,
				 "bdev %s is being rescanned; try again when that is done",
				 bdev->name);
	return target_check_bdev_is_settled(server_target(call->service->server), bdev, error);
}

/* Fails the call and returns NULL unless the device is there, of that kind and free to change. */
static struct bdev *find(struct rpc_call *call, struct change *change, enum bdev_kind kind,
			 int wrong_kind_code)
{
	struct bdev *bdev = rpc_find_bdev(call->service, change->name, &change->error);

	/* A placeholder stands for a file, unless it has a drive's NSID. */
	if (bdev &&
	    (bdev->kind == BDEV_PLACEHOLDER && !bdev->drive_nsid ? BDEV_FILE : bdev->kind) != kind)
		error_set(&change->error, wrong_kind_code,
			  "bdev %s is of another kind (%s); use the method for that", bdev->name,
			  bdev->product_name);
	else if (bdev && check_is_free_to_change(call, bdev, &change->error) == 0)
		return bdev;
	fail(call, change);
	return NULL;
}

static void close_devices(void *state)
{
	struct change *change = state;

	for (unsigned i = 0; i < change->count; i++) {
		struct error error;

		if (bdev_close_checked(change->bdevs[i], &error) < 0)
			error_set(&change->error, error.code, "bdev %s is deleted: %s",
				  change->name, error.text);
	}
}

static void finish_deleting(struct rpc_call *call, void *state)
{
	const struct change *change = state;

	if (change->error.code)
		fail(call, change);
	else
		rpc_succeed_with_true(call);
}

static void stop_waiting_for_one(struct change *change)
{
	if (--change->awaited)
		return;
	for (unsigned i = 0; i < change->count; i++)
		bdev_set_remove(server_bdevs(change->call->service->server), change->bdevs[i]);
	rpc_run_in_background(change->call, &change->background, close_devices, finish_deleting);
}

static void namespace_removed(struct target_removal *removal)
{
	stop_waiting_for_one(container_of(removal, struct change, removal));
}

static void attempt_ended(void *context)
{
	stop_waiting_for_one(context);
}

static void start_deleting(struct rpc_call *call, struct change *change)
{
	change->call = call;
	change->removal.done = namespace_removed;
	change->awaited = 1;
	if (change->bdevs[0]->drive_nsid)
		change->awaited += retry_await_controller(call->service->state, change->name,
							  attempt_ended, change);
	for (unsigned i = 0; i < change->count; i++) {
		struct bdev *bdev = change->bdevs[i];

		bdev->is_leaving = true;
		bdev_remote_leave(bdev);
		if (!bdev->claimed)
			continue;
		change->awaited++;
		target_remove_bdev_namespace(server_target(call->service->server), bdev,
					     &change->removal);
	}
	stop_waiting_for_one(change);
}

static void delete_one(struct rpc_call *call, struct change *change, enum bdev_kind kind)
{
	struct bdev *bdev = find(call, change, kind, -ENODEV);

	if (!bdev)
		return;
	change->bdevs[change->count++] = bdev;
	start_deleting(call, change);
}

static void delete_malloc(struct rpc_call *call, void *state)
{
	delete_one(call, state, BDEV_RAM);
}

static void delete_null(struct rpc_call *call, void *state)
{
	delete_one(call, state, BDEV_NULL);
}

static void delete_file(struct rpc_call *call, void *state)
{
	delete_one(call, state, BDEV_FILE);
}

static const struct rpc_param detach_params[] = {
	{"name", RPC_TEXT(struct change, name), .required = true},
	{"trtype", RPC_TEXT(struct change, trtype)},
	{"traddr", RPC_TEXT(struct change, traddr)},
	{"adrfam", RPC_IGNORED},
	{"hostaddr", RPC_UNCHECKED},
	{"hostsvcid", RPC_IGNORED},
	{"subnqn", RPC_UNCHECKED},
	{"trsvcid", RPC_UNCHECKED},
	{0},
};

static bool is_at_given_address(const struct rpc_call *call, const struct change *change,
				const struct bdev *bdev)
{
	char address[PCI_ADDRESS_SIZE];
	struct error ignored;

	if (bdev->kind == BDEV_PLACEHOLDER)
		return true;
	if (bdev_is_remote(bdev))
		return rpc_remote_matches(bdev, call->params);
	return !rpc_names_remote(call->params) &&
	       (!change->traddr || (pci_address_normalize(change->traddr, address, &ignored) == 0 &&
				    strcmp(bdev->source, address) == 0));
}

static int find_drive(struct rpc_call *call, struct change *change)
{
	struct list *devices = bdev_set_devices(server_bdevs(call->service->server));
	struct error *error = &change->error;

	if (change->trtype && !rpc_names_remote(call->params) &&
	    rpc_check_drive_transport(change->trtype, error) < 0)
		return error->code;
	list_for_each(struct bdev, bdev, devices, in_set) {
		if (!rpc_bdev_is_of_controller(bdev, change->name) ||
		    !is_at_given_address(call, change, bdev))
			continue;
		if (check_is_free_to_change(call, bdev, error) < 0)
			return error->code;
		if (change->count < MAX_DRIVE_NAMESPACES)
			change->bdevs[change->count++] = bdev;
	}
	if (change->count == 0)
		return error_set(error, -ENODEV,
				 "there is no controller \"%.200s\"%s; "
				 "bdev_nvme_get_controllers lists them",
				 change->name, change->traddr ? " at that address" : "");
	return 0;
}

static void detach_drive(struct rpc_call *call, void *state)
{
	if (find_drive(call, state) < 0)
		fail(call, state);
	else
		start_deleting(call, state);
}

static const struct rpc_param resize_params[] = {
	{"name", RPC_TEXT(struct change, name), .required = true},
	{"new_size", RPC_NUMBER(struct change, new_size_mib), .required = true},
	{0},
};

static void resize_null(struct rpc_call *call, void *state)
{
	struct change *change = state;
	struct bdev *bdev = find(call, change, BDEV_NULL, -EINVAL);

	if (!bdev)
		return;

	uint64_t least = howmany(bdev->block_count * bdev->block_size, MIB), most = INT64_MAX / MIB;

	if (change->new_size_mib < least || change->new_size_mib > most) {
		rpc_fail(call, -EINVAL,
			 "new_size: bdev %s can only grow; give from %" PRIu64 " to %" PRIu64
			 " MiB",
			 bdev->name, least, most);
		return;
	}
	target_resize_bdev(server_target(call->service->server), bdev,
			   change->new_size_mib * MIB / bdev->block_size);
	rpc_succeed_with_true(call);
}

static void measure(void *state)
{
	struct change *change = state;

	bdev_file_measure(change->bdevs[0], &change->block_count, &change->error);
}

static void finish_rescan(struct rpc_call *call, void *state)
{
	struct change *change = state;

	change->bdevs[0]->is_being_measured = false;
	if (change->error.code) {
		fail(call, change);
		return;
	}
	target_resize_bdev(server_target(call->service->server), change->bdevs[0],
			   change->block_count);
	rpc_succeed_with_true(call);
}

static void rescan_file(struct rpc_call *call, void *state)
{
	struct change *change = state;
	struct bdev *bdev = find(call, change, BDEV_FILE, -ENODEV);

	if (!bdev)
		return;
	if (bdev->kind == BDEV_PLACEHOLDER) {
		rpc_fail(call, -ENODEV, "bdev %s is pending; nvmfx_get_status says why",
			 bdev->name);
		return;
	}
	bdev->is_being_measured = true;
	change->bdevs[0] = bdev;
	rpc_run_in_background(call, &change->background, measure, finish_rescan);
}

/* In the order of `enum bdev_limit`. */
static const struct rpc_param limit_params[] = {
	{"rw_ios_per_sec", RPC_NUMBER(struct change, limits[BDEV_LIMIT_IOS])},
	{"rw_mbytes_per_sec", RPC_NUMBER(struct change, limits[BDEV_LIMIT_MIB])},
	{"r_mbytes_per_sec", RPC_NUMBER(struct change, limits[BDEV_LIMIT_READ_MIB])},
	{"w_mbytes_per_sec", RPC_NUMBER(struct change, limits[BDEV_LIMIT_WRITE_MIB])},
	{"name", RPC_TEXT(struct change, name), .required = true},
	{0},
};

/* A limit that is left out stays as it is. */
static void set_limits(struct rpc_call *call, void *state)
{
	struct change *change = state;
	struct bdev *bdev = rpc_find_bdev(call->service, change->name, &change->error);
	uint64_t limits[BDEV_LIMIT_COUNT];
	bool any_given = false;

	if (!bdev) {
		fail(call, change);
		return;
	}
	for (unsigned kind = 0; kind < BDEV_LIMIT_COUNT; kind++) {
		bool is_given = json_get(call->params, limit_params[kind].name);

		limits[kind] = is_given ? MIN(change->limits[kind], UINT64_MAX / MIB)
					: bdev->rate_limits[kind];
		any_given |= is_given;
	}
	if (!any_given) {
		rpc_fail(call, -EINVAL,
			 "No rate limits specified; give rw_ios_per_sec, rw_mbytes_per_sec, "
			 "r_mbytes_per_sec or w_mbytes_per_sec, with 0 for no limit");
		return;
	}
	target_set_rate_limits(server_target(call->service->server), bdev, limits);
	rpc_succeed_with_true(call);
}

static const struct rpc_param name_params[] = {
	{"name", RPC_TEXT(struct change, name), .required = true},
	{0},
};

#define CHANGE .state_size = sizeof(struct change), .bad_params_code = RPC_INTERNAL_ERROR

const struct rpc_method rpc_bdev_change_methods[] = {
	{"bdev_malloc_delete", delete_malloc, name_params, CHANGE},
	{"bdev_null_delete", delete_null, name_params, CHANGE},
	{"bdev_aio_delete", delete_file, name_params, CHANGE},
	{"bdev_uring_delete", delete_file, name_params, CHANGE},
	{"bdev_nvme_detach_controller", detach_drive, detach_params, CHANGE},
	{"bdev_null_resize", resize_null, resize_params, CHANGE},
	{"bdev_aio_rescan", rescan_file, name_params, CHANGE},
	{"bdev_uring_rescan", rescan_file, name_params, CHANGE},
	{"bdev_set_qos_limit", set_limits, limit_params, CHANGE},
	{0},
};
