/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/mirrors/candidates.h"

#include "daemon/mirrors/copy_target.h"
#include "daemon/state/volumes.h"

#include <errno.h>

int candidate_check(struct rpc_service *service, struct bdev *device, uint64_t size,
		    uint32_t block_size, bool overwrites, struct error *error)
{
	const struct copy_needs needs = {size, block_size, overwrites, .is_for_mirror = true};

	if (volumes_has_store(service, device) && !device->placeholder_for) {
		if (volumes_check_can_close(service, device, error) < 0)
			return error->code;
		if (!overwrites)
			return error_set(error, -EEXIST,
					 "bdev %.300s holds a volume store; give " COPY_TARGET_FORCE
					 " to close that, and overwrite all but a first member",
					 device->name);
		return copy_target_check_fit(device, &needs, error);
	}
	if (copy_target_check(service, device, &needs, error) == 0)
		return 0;
	if (device->claim)
		error->code = -EPERM;
	return error->code;
}

void candidates_hold(struct candidates *candidates, const char *name)
{
	struct rpc_service *service = candidates->service;
	struct volume_store_info info;
	struct error ignored;

	for (unsigned i = 0; i < candidates->count; i++) {
		struct bdev *device = candidates->devices[i];

		if (!volumes_has_store(service, device))
			continue;
		candidates->stores[i] = volumes_withdraw(service, device);
		volume_records_forget_store(service->state, device);
		if (candidates->stores[i]) {
			volume_store_get_info(candidates->stores[i], &info);
			uuid_copy(candidates->store_uuids[i], info.uuid);
		}
	}
	candidates->hold =
		(struct bdev_stack){"a call for mirror", name, .set = server_bdevs(service->server),
				    .bases = candidates->devices, .base_count = candidates->count};
	list_init(&candidates->hold.devices);
	list_init(&candidates->hold.in_set);
	bdev_stack_claim(&candidates->hold, &ignored);
}

void candidates_close_stores(struct candidates *candidates)
{
	struct error ignored;

	for (unsigned i = 0; i < candidates->count; i++) {
		if (candidates->stores[i])
			volume_store_close(candidates->stores[i], &ignored);
		candidates->stores[i] = NULL;
	}
}

void candidates_release(struct candidates *candidates)
{
	bdev_stack_release(&candidates->hold);
	for (unsigned i = 0; i < candidates->count; i++) {
		if (!uuid_is_null(candidates->store_uuids[i]))
			volume_stores_unlock(server_volume_stores(candidates->service->server),
					     candidates->store_uuids[i]);
		uuid_clear(candidates->store_uuids[i]);
	}
}
