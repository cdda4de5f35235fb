/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK's methods that make, change and delete a volume. */
#include "daemon/methods/methods.h"
#include "daemon/methods/volumes/job.h"
#include "daemon/rpc/bdev.h"
#include "daemon/state/stacks.h"
#include "daemon/state/transfers.h"

#include <errno.h>

struct request {
	struct volume_call self;
	const char *store_uuid, *store_name, *name, *clear_method;
	struct volume_options options; /* its `name` is the new one */
	uint64_t size_in_mib;
	bool is_thin;

	struct volume *made; /* or the one that is being erased */
};

static void fail_at_once(struct rpc_call *call, const struct request *request)
{
	rpc_fail(call, request->self.error.code, "%s", request->self.error.text);
}

static struct bdev *bdev_of(const struct request *request)
{
	return volume_bdev(request->self.job.volume);
}

/*
 * Finds the volume and lists the job, or fails the call. One that is pending is not -ENODEV, on
 * which an orchestrator would take it for deleted.
 */
static bool begin(struct rpc_call *call, struct request *request)
{
	struct volume_call *self = &request->self;
	const struct bdev *bdev = rpc_find_bdev(call->service, request->name, &self->error);

	self->job.volume = volume_of(bdev);
	if (self->job.volume) {
		self->job.store = volume_get_store(self->job.volume);
		return volume_call_begin(self, call);
	}
	if (bdev && bdev_belongs_to(bdev, &bdev_volume_kind))
		error_set(&self->error, -EBUSY, "volume %s is pending: %.500s", bdev->alias,
			  volumes_explain_pending(call->service, bdev).text);
	else if (bdev)
		error_set(&self->error, -ENODEV,
			  "bdev %s is no volume; bdev_lvol_get_lvols lists them", bdev->name);
	fail_at_once(call, request);
	return false;
}

/* SPDK before 23.05 took `size` in bytes, and spdk-csi still gives that. */
static int find_size(const struct rpc_call *call, struct request *request, struct error *error)
{
	if (!json_get(call->params, "size_in_mib") == !json_get(call->params, "size"))
		return error_set(error, RPC_INTERNAL_ERROR, "give either size_in_mib or size");
	if (!json_get(call->params, "size"))
		request->options.size = MIN(request->size_in_mib, INT64_MAX / MIB) * MIB;
	return 0;
}

static void delete_made(void *state)
{
	struct error ignored;

	volume_delete(((struct request *)state)->made, &ignored);
}

/* SPDK's create gives an errno for a bad name, and all else is "invalid parameters". */
static void fail_making(struct rpc_call *call, void *state)
{
	struct volume_call *self = state;
	bool is_for_name = self->error.code == -EEXIST || self->error.code == -EINVAL;

	(void)call;
	volume_call_fail(self, is_for_name && !self->job.volume ? 0 : RPC_INVALID_PARAMS);
}

static void finish_making(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct volume_call *self = &request->self;

	if (!request->made) {
		fail_making(call, request);
	} else if (volumes_add(call->service, request->made, &self->error) < 0) {
		volume_bdev(request->made)->is_leaving = true;
		rpc_run_in_background(call, &self->background, delete_made, fail_making);
	} else {
		if (self->job.volume)
			key_checks_inherit(call->service->state, bdev_of(request),
					   volume_bdev(request->made));
		volume_call_succeed(self, json_object_new_string(volume_bdev(request->made)->name));
	}
}

static const struct rpc_param create_params[] = {
	{"lvol_name", RPC_TEXT(struct request, options.name), .required = true},
	{"size_in_mib", RPC_NUMBER(struct request, size_in_mib)},
	{"size", RPC_NUMBER(struct request, options.size)},
	{"uuid", RPC_TEXT(struct request, store_uuid)},
	{"lvs_name", RPC_TEXT(struct request, store_name)},
	{"thin_provision", RPC_FLAG(struct request, is_thin)},
	{"clear_method", RPC_TEXT(struct request, clear_method)},
	{0},
};

static void make_volume(void *state)
{
	struct request *request = state;

	request->made =
		volume_create(request->self.job.store, &request->options, &request->self.error);
}

static void create(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct volume_call *self = &request->self;

	request->options.is_thick = !request->is_thin;
	if (find_size(call, request, &self->error) == 0 &&
	    volume_check_clear_method(request->clear_method, &self->error) == 0)
		self->job.store = rpc_find_store(call->service, request->store_uuid,
						 request->store_name, &self->error);
	if (!self->job.store)
		fail_at_once(call, request);
	else if (volume_call_begin(self, call))
		rpc_run_in_background(call, &self->background, make_volume, finish_making);
}

static const struct rpc_param snapshot_params[] = {
	{"lvol_name", RPC_TEXT(struct request, name), .required = true},
	{"snapshot_name", RPC_TEXT(struct request, options.name), .required = true},
	{0},
};

static void make_snapshot(void *state)
{
	struct request *request = state;

	request->made =
		volume_snapshot(request->self.job.volume, &request->options, &request->self.error);
}

static void snapshot(struct rpc_call *call, void *state)
{
	struct request *request = state;

	if (!begin(call, request))
		return;
	/* It would keep what a cancelled move erases. */
	if (stacks_check_is_no_destination(call->service->state, bdev_of(request),
					   &request->self.error) < 0)
		volume_call_fail(&request->self, RPC_INVALID_PARAMS);
	else
		rpc_run_in_background(call, &request->self.background, make_snapshot,
				      finish_making);
}

static const struct rpc_param clone_params[] = {
	{"snapshot_name", RPC_TEXT(struct request, name), .required = true},
	{"clone_name", RPC_TEXT(struct request, options.name), .required = true},
	{0},
};

static void make_clone(void *state)
{
	struct request *request = state;

	request->made =
		volume_clone(request->self.job.volume, &request->options, &request->self.error);
}

static void clone_snapshot(struct rpc_call *call, void *state)
{
	struct request *request = state;

	if (begin(call, request))
		rpc_run_in_background(call, &request->self.background, make_clone, finish_making);
}

static void finish_changing(struct rpc_call *call, void *state)
{
	struct request *request = state;

	if (request->self.error.code) {
		volume_call_fail(&request->self, RPC_INVALID_PARAMS);
		return;
	}
	volumes_update(call->service, bdev_of(request));
	volume_call_succeed(&request->self, json_object_new_boolean(true));
}

static void change(struct rpc_call *call, struct request *request, void (*work)(void *state))
{
	if (begin(call, request))
		rpc_run_in_background(call, &request->self.background, work, finish_changing);
}

static const struct rpc_param resize_params[] = {
	{"name", RPC_TEXT(struct request, name), .required = true},
	{"size_in_mib", RPC_NUMBER(struct request, size_in_mib)},
	{"size", RPC_NUMBER(struct request, options.size)},
	{0},
};

static void write_size(void *state)
{
	struct request *request = state;

	volume_resize(request->self.job.volume, request->options.size, &request->self.error);
}

static void resize(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct volume_call *self = &request->self;

	if (find_size(call, request, &self->error) < 0) {
		fail_at_once(call, request);
		return;
	}
	if (!begin(call, request))
		return;

	const struct bdev *bdev = bdev_of(request);
	const struct target_namespace *namespace =
		target_namespace_of_bdev(server_target(call->service->server), bdev);

	if ((namespace && target_check_namespace_stays(namespace, &self->error) < 0) ||
	    (bdev_stack_above(bdev) &&
	     request->options.size < bdev->block_count * bdev->block_size &&
	     bdev_check_unclaimed(bdev, &self->error) < 0))
		volume_call_fail(self, RPC_INVALID_PARAMS);
	else
		rpc_run_in_background(call, &self->background, write_size, finish_changing);
}

static const struct rpc_param rename_params[] = {
	{"old_name", RPC_TEXT(struct request, name), .required = true},
	{"new_name", RPC_TEXT(struct request, options.name), .required = true},
	{0},
};

static void write_name(void *state)
{
	struct request *request = state;

	volume_rename(request->self.job.volume, request->options.name, &request->self.error);
}

static void rename_volume(struct rpc_call *call, void *state)
{
	change(call, state, write_name);
}

static const struct rpc_param name_params[] = {
	{"name", RPC_TEXT(struct request, name), .required = true},
	{0},
};

static void protect(void *state)
{
	struct volume_call *self = state;

	volume_set_read_only(self->job.volume, &self->error);
}

/* What lies on the volume would go on telling its hosts that they can write. */
static void set_read_only(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct volume_call *self = &request->self;

	if (!begin(call, request))
		return;

	const struct bdev *bdev = bdev_of(request);

	if (bdev_stack_above(bdev) && !bdev->is_read_only &&
	    bdev_check_unclaimed(bdev, &self->error) < 0)
		volume_call_fail(self, RPC_INVALID_PARAMS);
	else
		rpc_run_in_background(call, &self->background, protect, finish_changing);
}

static void copy_all(void *state)
{
	struct volume_call *self = state;

	volume_inflate(self->job.volume, &self->error);
}

static void inflate(struct rpc_call *call, void *state)
{
	change(call, state, copy_all);
}

static void copy_parent(void *state)
{
	struct volume_call *self = state;

	volume_decouple(self->job.volume, &self->error);
}

static void decouple_parent(struct rpc_call *call, void *state)
{
	change(call, state, copy_parent);
}

static void erase_volume(void *state)
{
	struct request *request = state;

	volume_delete(request->made, &request->self.error);
}

/* After a failure the volume is still there, though its namespace has gone. */
static void finish_deleting(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct error ignored;

	if (!request->self.error.code) {
		volume_call_succeed(&request->self, json_object_new_boolean(true));
		return;
	}
	volume_bdev(request->made)->is_leaving = false;
	volumes_add(call->service, request->made, &ignored);
	volume_call_fail(&request->self, RPC_INTERNAL_ERROR);
}

static void remove_and_erase(struct volume_call *self)
{
	struct request *request = container_of(self, struct request, self);

	request->made = self->job.volume;
	key_checks_forget(self->call->service->state, bdev_of(request));
	volumes_remove(self->call->service, bdev_of(request));
	/* No call can find it now, and a volume that is made meanwhile may get the same address. */
	self->job.volume = NULL;
	self->job.is_exclusive = false;
	rpc_run_in_background(self->call, &self->background, erase_volume, finish_deleting);
}

/* The store checks these too, but by then the namespace would have gone. */
static int check_store_would_delete(const struct volume_job *job, struct error *error)
{
	struct volume_store_info store;
	struct volume_info info;

	volume_store_get_info(job->store, &store);
	volume_get_info(job->volume, &info);
	if (store.is_read_only)
		return error_set(error, -EROFS, "the device of store %s is read-only", store.name);
	if (info.child_count > 1)
		return error_set(
			error, -EPERM,
			"%u volumes are based on snapshot %s; delete or inflate all but one",
			info.child_count, info.name);
	return 0;
}

static void delete_volume(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct volume_call *self = &request->self;

	self->job.is_exclusive = true;
	if (!begin(call, request))
		return;
	if (transfers_check_unused(call->service->state, bdev_of(request)->uuid, &self->error) <
		    0 ||
	    check_store_would_delete(&self->job, &self->error) < 0 ||
	    volume_check_can_delete(call->service, bdev_of(request), &self->error) < 0) {
		volume_call_fail(self, RPC_INTERNAL_ERROR);
		return;
	}
	volume_call_unexport(self, bdev_of(request));
	volume_call_await(self, remove_and_erase);
}

#define REQUEST sizeof(struct request), .bad_params_code = RPC_INTERNAL_ERROR

const struct rpc_method rpc_volume_methods[] = {
	{"bdev_lvol_create", create, create_params, REQUEST},
	{"bdev_lvol_snapshot", snapshot, snapshot_params, REQUEST},
	{"bdev_lvol_clone", clone_snapshot, clone_params, REQUEST},
	{"bdev_lvol_resize", resize, resize_params, REQUEST},
	{"bdev_lvol_rename", rename_volume, rename_params, REQUEST},
	{"bdev_lvol_set_read_only", set_read_only, name_params, REQUEST},
	{"bdev_lvol_inflate", inflate, name_params, REQUEST},
	{"bdev_lvol_decouple_parent", decouple_parent, name_params, REQUEST},
	{"bdev_lvol_delete", delete_volume, name_params, REQUEST},
	{0},
};
