/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/methods/volumes/job.h"

#include "daemon/state/mirror_records.h"
#include "daemon/state/stacks.h"

#include <errno.h>

bool volume_call_begin(struct volume_call *self, struct rpc_call *call)
{
	self->call = call;
	if (volume_stores_start_job(volume_call_stores(self), &self->job, &self->error) == 0)
		return true;
	rpc_fail(call, self->error.code, "%s", self->error.text);
	return false;
}

static void end(struct volume_call *self)
{
	volume_call_release(self);
	list_remove(&self->job.in_stores);
}

void volume_call_succeed(struct volume_call *self, json_object *result)
{
	end(self);
	rpc_succeed(self->call, result);
}

void volume_call_fail(struct volume_call *self, int code)
{
	end(self);
	if (code)
		error_prefix(&self->error, "%s", strerror(-self->error.code));
	rpc_fail(self->call, code ?: self->error.code, "%s", self->error.text);
}

void volume_call_hold(struct volume_call *self, struct bdev *device)
{
	struct error never;

	self->device = device;
	self->hold = (struct bdev_stack){.noun = volume_job_noun,
					 .name = self->call->method->name,
					 .set = volume_call_stores(self)->set,
					 .bases = &self->device,
					 .base_count = 1};
	list_init(&self->hold.devices);
	list_init(&self->hold.in_set);
	bdev_stack_claim(&self->hold, &never);
}

void volume_call_release(struct volume_call *self)
{
	bdev_stack_release(&self->hold);
}

static void namespace_removed(struct target_removal *removal)
{
	struct volume_call *self = container_of(removal, struct volume_call, removal);

	if (--self->awaited_removals == 0)
		self->unexported(self);
}

void volume_call_unexport(struct volume_call *self, struct bdev *volume)
{
	volume->is_leaving = true;
	if (!volume->claim)
		return;
	self->removal.done = namespace_removed;
	self->awaited_removals++;
	target_remove_bdev_namespace(server_target(self->call->service->server), volume,
				     &self->removal);
}

void volume_call_await(struct volume_call *self, void (*unexported)(struct volume_call *call))
{
	self->unexported = unexported;
	if (!self->awaited_removals)
		unexported(self);
}

static bool matches(const uint8_t own_uuid[16], const char *own_name, const char *uuid,
		    const char *name)
{
	uuid_t bytes;

	if (name)
		return strcmp(own_name, name) == 0;
	return uuid_parse(uuid, bytes) == 0 && uuid_compare(bytes, own_uuid) == 0;
}

/* The code is not -ENODEV, which would tell an orchestrator that the store has gone for good. */
static void explain_if_closed(struct rpc_service *service, const char *uuid, const char *name,
			      struct error *error)
{
	json_object *devices = volume_records_list_devices(service->state);
	struct store_record record;

	for (size_t i = 0; i < json_count(devices); i++) {
		const struct bdev *device = bdev_set_find(
			server_bdevs(service->server), json_object_get_string(json_at(devices, i)));

		if (device && volume_records_find_store(service->state, device, &record) &&
		    matches(record.uuid, record.name, uuid, name))
			error_set(error, -EBUSY, "store %s is not open: %.600s", record.name,
				  volumes_explain_closed(device, &record).text);
	}
	json_object_put(devices);
}

struct volume_store *rpc_find_store(struct rpc_service *service, const char *uuid, const char *name,
				    struct error *error)
{
	struct volume_store_info info;

	if (!uuid == !name) {
		error_set(error, -EINVAL, "give either the store's UUID or lvs_name");
		return NULL;
	}
	volume_stores_for_each(store, server_volume_stores(service->server)) {
		volume_store_get_info(store, &info);
		if (matches(info.uuid, info.name, uuid, name))
			return store;
	}
	error_set(error, -ENODEV, "there is no store \"%.200s\"; bdev_lvol_get_lvstores lists them",
		  name ?: uuid);
	explain_if_closed(service, uuid, name, error);
	return NULL;
}

int volume_check_clear_method(const char *method, struct error *error)
{
	if (!method || strcasecmp(method, "none") == 0 || strcasecmp(method, "unmap") == 0 ||
	    strcasecmp(method, "write_zeroes") == 0)
		return 0;
	return error_set(error, -EINVAL, "clear_method: give none, unmap or write_zeroes");
}

int volume_check_device(const struct rpc_service *service, const struct bdev *bdev,
			struct error *error)
{
	if (bdev->placeholder_for)
		return error_set(error, -EBUSY, "bdev %s is pending; nvmfx_get_status says why",
				 bdev->name);
	if (mirror_records_check_use(service->state, bdev, error) < 0)
		return error->code;
	return target_check_bdev_is_settled(server_target(service->server), bdev, error)
		       ?: stacks_check_base_is_free(service->state, bdev, error);
}

int volume_check_not_shared(const struct bdev *bdev, struct error *error)
{
	if (!bdev->is_shared)
		return 0;
	return error_set(error, -EPERM,
			 "bdev %s is shared with another daemon, and two would destroy a store; "
			 "create it without nvmfx_shared",
			 bdev->name);
}

int volume_check_can_delete(struct rpc_service *service, const struct bdev *volume,
			    struct error *error)
{
	if (bdev_stack_above(volume))
		return bdev_check_unclaimed(volume, error);
	return volumes_check_can_close(service, volume, error)
		       ?: volume_check_device(service, volume, error);
}
