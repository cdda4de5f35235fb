/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The delete, resize and rescan methods of every bdev kind, and rate limits. A deleted device first
 * loses its namespace. Closing it may sync a file or shut a drive down, so a thread does that.
 */
#include "daemon/methods/methods.h"
#include "daemon/mirrors/deletion.h"
#include "daemon/rpc/background.h"
#include "daemon/rpc/bdev.h"
#include "daemon/state/retry.h"
#include "daemon/state/volumes.h"
#include "nvme/bdev/core/stack.h"
#include "nvme/bdev/kinds.h"
#include "nvme/bdev/mirror/kind.h"

#include <errno.h>
#include <inttypes.h>

struct change {
	struct mirror_deletion mirror;
	const char *name;
	uint64_t new_size_mib;
	uint64_t limits[BDEV_LIMIT_COUNT];

	struct rpc_call *call;
	struct rpc_background background;
	struct bdev *bdevs[MAX_DRIVE_NAMESPACES];
	struct volume_store *stores[MAX_DRIVE_NAMESPACES]; /* on those that are deleted; or NULL */
	uuid_t store_uuids[MAX_DRIVE_NAMESPACES];
	unsigned count;
	unsigned awaited; /* namespace removals and retries that a deletion waits for */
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

static const struct bdev_kind *kind_of(const struct rpc_call *call)
{
	return bdev_kind_of_method(call->method->name, call->params);
}

/* Fails the call and returns NULL unless the device exists, suits the method and may change. */
static struct bdev *find(struct rpc_call *call, struct change *change, int wrong_kind_code)
{
	struct bdev *bdev = rpc_find_bdev(call->service, change->name, &change->error);

	if (bdev && !bdev_belongs_to(bdev, kind_of(call)))
		error_set(&change->error, wrong_kind_code,
			  "bdev %s is of another kind (%s); use the method for that", bdev->name,
			  bdev->kind->product_name);
	else if (bdev && check_is_free_to_change(call, bdev, &change->error) == 0)
		return bdev;
	fail(call, change);
	return NULL;
}

/* The same, but a placeholder will not do. */
static struct bdev *find_present(struct rpc_call *call, struct change *change, int wrong_kind_code)
{
	struct bdev *bdev = find(call, change, wrong_kind_code);

	if (!bdev || !bdev->placeholder_for)
		return bdev;
	rpc_fail(call, -ENODEV, "bdev %s is pending; nvmfx_get_status says why", bdev->name);
	return NULL;
}

static void close_devices(void *state)
{
	struct change *change = state;

	for (unsigned i = 0; i < change->count; i++) {
		struct error error;

		if (change->stores[i] && volume_store_close(change->stores[i], &error) < 0)
			error_set(&change->error, error.code, "bdev %s is deleted: %s",
				  change->name, error.text);
		if (bdev_close_checked(change->bdevs[i], &error) < 0)
			error_set(&change->error, error.code, "bdev %s is deleted: %s",
				  change->name, error.text);
	}
}

static void finish_deleting(struct rpc_call *call, void *state)
{
	const struct change *change = state;

	for (unsigned i = 0; i < change->count; i++)
		if (!uuid_is_null(change->store_uuids[i]))
			volume_stores_unlock(server_volume_stores(call->service->server),
					     change->store_uuids[i]);
	if (change->error.code)
		fail(call, change);
	else
		rpc_succeed_with_true(call);
}

static void remove_and_close(struct change *change)
{
	for (unsigned i = 0; i < change->count; i++)
		bdev_set_remove(server_bdevs(change->call->service->server), change->bdevs[i]);
	rpc_run_in_background(change->call, &change->background, close_devices, finish_deleting);
}

static void mirror_stopped(struct mirror_deletion *deletion)
{
	struct change *change = container_of(deletion, struct change, mirror);

	if (deletion->error.code)
		error_set(&change->error, deletion->error.code, "bdev %s is deleted: %s",
			  change->name, deletion->error.text);
	change->stores[0] = NULL;
	remove_and_close(change);
}

static void stop_waiting_for_one(struct change *change)
{
	if (--change->awaited)
		return;
	change->mirror = (struct mirror_deletion){change->call, mirror_of(change->bdevs[0]),
						  change->stores[0], .done = mirror_stopped};
	if (change->mirror.mirror)
		mirror_deletion_start(&change->mirror);
	else
		remove_and_close(change);
}

static void namespace_removed(struct target_removal *removal)
{
	stop_waiting_for_one(container_of(removal, struct change, removal));
}

static void attempt_ended(void *context)
{
	stop_waiting_for_one(context);
}

/* A volume store is closed with its device, if none of its volumes is in use. */
static int check_nothing_lies_on(struct rpc_call *call, const struct bdev *bdev,
				 struct error *error)
{
	if (bdev_stack_above(bdev) && !volume_store_on(bdev))
		return bdev_check_unclaimed(bdev, error);
	return volumes_check_can_close(call->service, bdev, error);
}

static void withdraw_store(struct change *change, unsigned index)
{
	struct volume_store_info info;

	if (volumes_has_store(change->call->service, change->bdevs[index]))
		change->stores[index] =
			volumes_withdraw(change->call->service, change->bdevs[index]);
	if (!change->stores[index])
		return;
	volume_store_get_info(change->stores[index], &info);
	uuid_copy(change->store_uuids[index], info.uuid);
}

static void start_deleting(struct rpc_call *call, struct change *change)
{
	for (unsigned i = 0; i < change->count; i++) {
		if (check_nothing_lies_on(call, change->bdevs[i], &change->error) < 0) {
			fail(call, change);
			return;
		}
	}
	change->call = call;
	change->removal.done = namespace_removed;
	change->awaited = 1;
	if (change->bdevs[0]->drive_nsid)
		change->awaited += retry_await_controller(call->service->state, change->name,
							  attempt_ended, change);
	for (unsigned i = 0; i < change->count; i++) {
		struct bdev *bdev = change->bdevs[i];

		withdraw_store(change, i);
		bdev->is_leaving = true;
		bdev_prepare_close(bdev);
		if (!bdev->claim)
			continue;
		change->awaited++;
		target_remove_bdev_namespace(server_target(call->service->server), bdev,
					     &change->removal);
	}
	stop_waiting_for_one(change);
}

static void delete_one(struct rpc_call *call, void *state)
{
	struct change *change = state;

	change->name = json_get_text(call->params, "name");

	struct bdev *bdev = find(call, change, -ENODEV);

	if (!bdev)
		return;
	if (bdev->placeholder_for == &bdev_mirror_kind && json_get_flag(call->params, "clear_sb")) {
		rpc_fail(
			call, -ENODEV,
			"mirror %.300s is pending, so it cannot be erased; delete it without that, "
			"and run `nvmfxd mirror forget` for each member",
			bdev->name);
		return;
	}
	change->bdevs[change->count++] = bdev;
	start_deleting(call, change);
}

static void delete_parts(struct rpc_call *call, void *state)
{
	struct change *change = state;

	change->name = json_get_text(call->params, "base_bdev");
	change->count = rpc_find_parts(call->service, call->params, change->bdevs);
	if (!change->count) {
		rpc_fail(call, RPC_INVALID_PARAMS,
			 "bdev \"%.200s\" is not split; bdev_get_bdevs lists the parts",
			 change->name);
		return;
	}
	for (unsigned i = 0; i < change->count; i++) {
		if (check_is_free_to_change(call, change->bdevs[i], &change->error) < 0) {
			fail(call, change);
			return;
		}
	}
	start_deleting(call, change);
}

static int find_namespaces_of_controller(struct rpc_call *call, struct change *change)
{
	struct list *devices = bdev_set_devices(server_bdevs(call->service->server));
	const struct bdev_controller_ops *ops = kind_of(call)->controller;
	struct error *error = &change->error;

	if (ops->check_detach && ops->check_detach(call->params, error) < 0)
		return error->code;
	list_for_each(struct bdev, bdev, devices, in_set) {
		if (!rpc_bdev_is_of_controller(bdev, change->name) ||
		    (!bdev->placeholder_for && !bdev->kind->controller->is_at(bdev, call->params)))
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
				 change->name,
				 json_get(call->params, "traddr") ? " at that address" : "");
	return 0;
}

static void detach_controller(struct rpc_call *call, void *state)
{
	struct change *change = state;

	change->name = json_get_text(call->params, "name");
	if (find_namespaces_of_controller(call, change) < 0)
		fail(call, change);
	else
		start_deleting(call, change);
}

static const struct rpc_param resize_params[] = {
	{"name", RPC_TEXT(struct change, name), .required = true},
	{"new_size", RPC_NUMBER(struct change, new_size_mib), .required = true},
	{0},
};

static void resize(struct rpc_call *call, void *state)
{
	struct change *change = state;
	struct bdev *bdev = find_present(call, change, -EINVAL);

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

	change->bdevs[0]->kind->measure(change->bdevs[0], &change->block_count, &change->error);
}

static int check_stack_still_fits(struct change *change)
{
	const struct bdev *bdev = change->bdevs[0];
	const struct bdev_stack *above = bdev_stack_above(bdev);

	if (!above || change->block_count >= bdev->block_count)
		return 0;
	return error_set(
		&change->error, -EBUSY,
		"bdev %.300s has shrunk under %s %.300s; give it its size again, or delete that",
		bdev->name, above->noun, above->name);
}

static void finish_rescan(struct rpc_call *call, void *state)
{
	struct change *change = state;

	change->bdevs[0]->is_being_measured = false;
	if (change->error.code || check_stack_still_fits(change) < 0) {
		fail(call, change);
		return;
	}
	target_resize_bdev(server_target(call->service->server), change->bdevs[0],
			   change->block_count);
	target_expand_namespace(server_target(call->service->server), change->bdevs[0]);
	rpc_succeed_with_true(call);
}

static void rescan(struct rpc_call *call, void *state)
{
	struct change *change = state;
	struct bdev *bdev = find_present(call, change, -ENODEV);

	if (!bdev)
		return;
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

/* Up to three for each kind, the one for limits, and the end. */
struct rpc_method rpc_bdev_change_methods[3 * BDEV_MAX_KINDS + 2];

static void add_method(const char *name, void (*handle)(struct rpc_call *call, void *state),
		       const struct rpc_param *params)
{
	const struct rpc_method method = {name, handle, params, sizeof(struct change),
					  .bad_params_code = RPC_INTERNAL_ERROR};

	methods_append(rpc_bdev_change_methods, &method);
}

void rpc_bdev_change_methods_fill(void)
{
	for (size_t i = 0; bdev_kinds[i]; i++) {
		const struct bdev_kind *kind = bdev_kinds[i];

		if (kind->controller)
			add_method(kind->delete_method, detach_controller,
				   kind->controller->detach_params);
		else if (kind->delete_params)
			methods_append(rpc_bdev_change_methods,
				       &(struct rpc_method){
					       kind->delete_method,
					       kind->open_parts ? delete_parts : delete_one,
					       kind->delete_params, sizeof(struct change),
					       .bad_params_code = rpc_bdev_bad_params_code(kind)});
		else
			add_method(kind->delete_method, delete_one, name_params);
	}
	for (size_t i = 0; bdev_kinds[i]; i++) {
		add_method(bdev_kinds[i]->resize_method, resize, resize_params);
		add_method(bdev_kinds[i]->rescan_method, rescan, name_params);
	}
	add_method("bdev_set_qos_limit", set_limits, limit_params);
}
