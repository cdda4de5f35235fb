/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK's methods that make, rename, grow and delete a volume store. */
#include "daemon/methods/methods.h"
#include "daemon/methods/volumes/job.h"
#include "daemon/rpc/bdev.h"
#include "daemon/rpc/describe.h"
#include "nvme/bdev/core/kind.h"
#include "nvme/bdev/mirror/mirror.h"

#include <errno.h>

struct request {
	struct volume_call self;
	const char *uuid, *name, *new_name, *bdev_name, *clear_method;
	struct volume_store_options options;

	struct volume_store *old; /* what is closed or deleted */
	struct volume_store_info info;
	struct volume_store *made;
};

static void fail_at_once(struct rpc_call *call, const struct request *request)
{
	rpc_fail(call, request->self.error.code, "%s", request->self.error.text);
}

static const struct rpc_param create_params[] = {
	{"bdev_name", RPC_TEXT(struct request, bdev_name), .required = true},
	{"lvs_name", RPC_TEXT(struct request, options.name), .required = true},
	{"cluster_sz", RPC_NUMBER(struct request, options.size_unit)},
	{"clear_method", RPC_TEXT(struct request, clear_method)},
	{"nvmfx_force", RPC_FLAG(struct request, options.overwrites)},
	{"num_md_pages_per_cluster_ratio", RPC_IGNORED},
	{"md_page_size", RPC_IGNORED},
	{0},
};

/*
 * A RAID set does not show what its members hold, nor an encrypted bdev what its base does, yet a
 * new store destroys that. A part or a volume has only some of its base, and a mirror shows all.
 */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
static int check_bases_are_blank(const struct bdev *bdev, struct error *error)
{
	struct volume_probe probe;

	if (!bdev->kind->lies_on_bdevs || bdev->kind->open_parts || mirror_of(bdev))
		return 0;
	for (unsigned i = 0; i < bdev->stack->base_count; i++) {
		struct bdev *base = bdev->stack->bases[i];

		if (volume_probe(bdev->stack->set, base, true, &probe, error) < 0)
			return error->code;
		if (probe.content != VOLUME_CONTENT_NONE)
			return error_set(error, -EEXIST, "bdev %.200s lies on bdev %.200s: %s",
					 bdev->name, base->name, probe.description);
		if (check_bases_are_blank(base, error) < 0)
			return error->code;
	}
	return 0;
}

static void make_store(void *state)
{
	struct request *request = state;
	struct volume_call *self = &request->self;
	struct error ignored;

	if (request->old)
		volume_store_close(request->old, &ignored);
	if (!request->options.overwrites && check_bases_are_blank(self->device, &self->error) < 0)
		return;
	request->made =
		volume_store_create(self->hold.set, self->device, &request->options, &self->error);
}

static void close_made(void *state)
{
	struct error ignored;

	volume_store_close(((struct request *)state)->made, &ignored);
}

static void fail_creating(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct volume_call *self = &request->self;
	const struct error cause = self->error;

	(void)call;
	volume_stores_unlock(volume_call_stores(self), request->options.uuid);
	if (cause.code == -EEXIST && !request->made)
		error_set(&self->error, cause.code, "%.600s; give nvmfx_force to overwrite it",
			  cause.text);
	volume_call_fail(self,
			 cause.code == -EEXIST || cause.code == -EINVAL ? 0 : RPC_INVALID_PARAMS);
}

static void finish_creating(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct volume_call *self = &request->self;

	if (request->old)
		volume_stores_unlock(volume_call_stores(self), request->info.uuid);
	if (!request->made) {
		fail_creating(call, request);
		return;
	}
	volume_call_release(self);
	self->job.new_store_name = NULL;
	if (volumes_add_store(call->service, request->made, &self->error) == 0) {
		volume_call_succeed(self, rpc_new_uuid(request->options.uuid));
		return;
	}
	volume_call_hold(self, self->device);
	rpc_run_in_background(call, &self->background, close_made, fail_creating);
}

/* A store that is waited for could not come back, and its volumes' names would lead to others. */
static int check_name_is_not_awaited(struct rpc_service *service, const char *name,
				     const struct bdev *replaced, struct error *error)
{
	json_object *devices = volume_records_list_devices(service->state);
	struct store_record record;
	int result = 0;

	for (size_t i = 0; i < json_count(devices); i++) {
		const struct bdev *device = bdev_set_find(
			server_bdevs(service->server), json_object_get_string(json_at(devices, i)));

		if (device && device != replaced && !volume_store_on(device) &&
		    volume_records_find_store(service->state, device, &record) &&
		    record.is_trusted && strcmp(record.name, name) == 0)
			result = error_set(
				error, -EEXIST,
				"the store on bdev %.300s, which is not open, is named %s "
				"too; choose another name, or close that",
				device->name, name);
	}
	json_object_put(devices);
	return result;
}

static int check_can_create(struct rpc_service *service, struct request *request,
			    const struct bdev *bdev, struct error *error)
{
	struct volume_stores *stores = server_volume_stores(service->server);
	const struct volume_job replacing = {.store = volume_store_on(bdev)};
	uint32_t unit = request->options.size_unit;

	if (volume_check_clear_method(request->clear_method, error) < 0 ||
	    volume_check_device(service, bdev, error) < 0 ||
	    volume_check_not_shared(bdev, error) < 0 ||
	    volume_stores_check_name(stores, request->options.name, &replacing, error) < 0 ||
	    check_name_is_not_awaited(service, request->options.name, bdev, error) < 0)
		return error->code;
	/* The store checks this too, but only after one that is overwritten has been closed. */
	if (unit % (4 * KIB) || unit > 1024 * MIB)
		return error_set(error, -EINVAL,
				 "the cluster size must be a multiple of 4 KiB, up to 1 GiB");
	if (!volumes_has_store(service, bdev))
		return bdev_check_unclaimed(bdev, error);
	if (!request->options.overwrites)
		return error_set(error, -EEXIST,
				 "bdev %s holds a volume store; give nvmfx_force to overwrite it",
				 bdev->name);
	return volumes_check_can_close(service, bdev, error);
}

static void create(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct volume_call *self = &request->self;
	struct volume_stores *stores = server_volume_stores(call->service->server);
	struct bdev *bdev = rpc_find_bdev(call->service, request->bdev_name, &self->error);

	uuid_generate_random(request->options.uuid);
	if (!bdev || check_can_create(call->service, request, bdev, &self->error) < 0 ||
	    (bdev->is_remote &&
	     volume_stores_lock(stores, request->options.uuid, &self->error) < 0)) {
		fail_at_once(call, request);
		return;
	}
	self->job.new_store_name = request->options.name;
	if (!volume_call_begin(self, call))
		return;
	request->options.deallocates =
		!request->clear_method || strcasecmp(request->clear_method, "none") != 0;
	request->old = volumes_withdraw(call->service, bdev);
	if (request->old)
		volume_store_get_info(request->old, &request->info);
	volume_call_hold(self, bdev);
	rpc_run_in_background(call, &self->background, make_store, finish_creating);
}

/* Finds the store and lists the job, or fails the call. */
static bool begin(struct rpc_call *call, struct request *request)
{
	struct volume_call *self = &request->self;

	self->job.store = rpc_find_store(call->service, request->uuid, request->name, &self->error);
	if (self->job.store)
		return volume_call_begin(self, call);
	if (request->new_name && self->error.code == -ENODEV)
		self->error.code = -ENOENT; /* as SPDK's rename has it */
	fail_at_once(call, request);
	return false;
}

static void finish_changing(struct rpc_call *call, void *state)
{
	struct volume_call *self = state;

	if (self->error.code) {
		volume_call_fail(self, RPC_INVALID_PARAMS);
		return;
	}
	volumes_update_store(call->service, self->job.store);
	volume_call_succeed(self, json_object_new_boolean(true));
}

static const struct rpc_param rename_params[] = {
	{"old_name", RPC_TEXT(struct request, name), .required = true},
	{"new_name", RPC_TEXT(struct request, new_name), .required = true},
	{0},
};

static void write_name(void *state)
{
	struct request *request = state;

	volume_store_rename(request->self.job.store, request->new_name, &request->self.error);
}

static void rename_store(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct volume_call *self = &request->self;

	self->job.new_store_name = request->new_name;
	if (!begin(call, request))
		return;
	if (volume_stores_check_name(volume_call_stores(self), request->new_name, &self->job,
				     &self->error) < 0 ||
	    check_name_is_not_awaited(call->service, request->new_name, NULL, &self->error) < 0)
		volume_call_fail(self, RPC_INVALID_PARAMS);
	else
		rpc_run_in_background(call, &self->background, write_name, finish_changing);
}

static const struct rpc_param store_params[] = {
	{"uuid", RPC_TEXT(struct request, uuid)},
	{"lvs_name", RPC_TEXT(struct request, name)},
	{0},
};

static void take_new_space(void *state)
{
	struct volume_call *self = state;

	volume_store_grow(self->job.store, &self->error);
}

static void grow(struct rpc_call *call, void *state)
{
	struct request *request = state;

	if (begin(call, request))
		rpc_run_in_background(call, &request->self.background, take_new_space,
				      finish_changing);
}

static void erase_store(void *state)
{
	struct request *request = state;

	volume_store_delete(request->old, &request->self.error);
}

static void finish_deleting(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct volume_call *self = &request->self;

	volume_stores_unlock(volume_call_stores(self), request->info.uuid);
	if (self->error.code) {
		volume_call_fail(self, RPC_INVALID_PARAMS);
		return;
	}
	volume_records_forget_deleted(call->service->state, self->device, request->info.uuid);
	volume_call_succeed(self, json_object_new_boolean(true));
}

static void withdraw_and_erase(struct volume_call *self)
{
	struct request *request = container_of(self, struct request, self);

	request->old = volumes_withdraw(self->call->service, request->info.base);
	/* A store that is opened meanwhile may get the same address. */
	self->job = (struct volume_job){.in_stores = self->job.in_stores};
	volume_call_hold(self, request->info.base);
	rpc_run_in_background(self->call, &self->background, erase_store, finish_deleting);
}

static int check_can_delete(struct rpc_service *service, struct request *request,
			    struct error *error)
{
	struct volume_store *store = request->self.job.store;

	volume_store_get_info(store, &request->info);
	if (request->info.is_read_only)
		return error_set(error, -EROFS, "the device of store %s is read-only",
				 request->info.name);
	if (volumes_check_no_transfer(service, store, error) < 0)
		return error->code;
	list_for_each(struct bdev, bdev, &volume_store_stack(store)->devices, in_stack)
		if (volume_check_can_delete(service, bdev, error) < 0)
			return error->code;
	return 0;
}

/* As in SPDK, its volumes go with it, and their namespaces with them. */
static void delete_store(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct volume_call *self = &request->self;

	self->job.is_exclusive = true;
	if (!begin(call, request))
		return;
	if (check_can_delete(call->service, request, &self->error) < 0) {
		volume_call_fail(self, RPC_INVALID_PARAMS);
		return;
	}
	list_for_each(struct bdev, bdev, &volume_store_stack(self->job.store)->devices, in_stack)
		volume_call_unexport(self, bdev);
	volume_call_await(self, withdraw_and_erase);
}

#define REQUEST sizeof(struct request), .bad_params_code = RPC_INTERNAL_ERROR

const struct rpc_method rpc_volume_store_methods[] = {
	{"bdev_lvol_create_lvstore", create, create_params, REQUEST},
	{"bdev_lvol_rename_lvstore", rename_store, rename_params, REQUEST},
	{"bdev_lvol_grow_lvstore", grow, store_params, REQUEST},
	{"bdev_lvol_delete_lvstore", delete_store, store_params, REQUEST},
	{0},
};
