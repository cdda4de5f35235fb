/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/methods/volume_report.h"

#include "daemon/rpc/bdev.h"
#include "daemon/rpc/describe.h"
#include "daemon/state/stacks.h"
#include "daemon/state/volumes.h"

#include <stdio.h>

static json_object *add_store(json_object *list, const char *name, const uint8_t uuid[16],
			      const struct bdev *device, const char *state)
{
	json_object *object = json_append(list, json_object_new_object());

	json_set_text(object, "name", name);
	json_set(object, "uuid", rpc_new_uuid(uuid));
	json_set_text(object, "bdev", device->name);
	rpc_describe_backend(device, object);
	json_set_text(object, "state", state);
	return object;
}

static void add_open_store(json_object *list, struct volume_store *store)
{
	const struct volume_totals totals = volume_store_get_totals(store);
	struct volume_store_info info;

	volume_store_get_info(store, &info);

	const char *state = info.is_read_only ? "read-only" : "ok";

	if (info.has_failed || bdev_has_failed(info.base))
		state = "failed";

	json_object *object = add_store(list, info.name, info.uuid, info.base, state);

	json_set_number(object, "size", info.capacity);
	json_set_number(object, "used", info.used);
	json_set_number(object, "free", info.available);
	json_set_number(object, "provisioned", totals.provisioned);
	json_set_number(object, "volumes", totals.count);
	if (totals.unfinished)
		json_set_number(object, "unfinished", totals.unfinished);
}

json_object *volume_report_stores(const struct rpc_service *service)
{
	json_object *list = json_object_new_array();
	json_object *devices = volume_records_list_devices(service->state);
	struct store_record record;

	volume_stores_for_each(store, server_volume_stores(service->server))
		add_open_store(list, store);
	for (size_t i = 0; i < json_count(devices); i++) {
		const struct bdev *device = bdev_set_find(
			server_bdevs(service->server), json_object_get_string(json_at(devices, i)));

		/* It stays listed while it is being examined again. */
		if (device && (!device->claim || volume_stores_is_held(device)) &&
		    stacks_check_base_is_free(service->state, device, &record.cause) == 0 &&
		    volume_records_find_store(service->state, device, &record))
			json_set_text(add_store(list, record.name, record.uuid, device, "not open"),
				      "cause", volumes_explain_closed(device, &record).text);
	}
	json_object_put(devices);
	return list;
}

static void describe_use(const struct bdev *bdev, json_object *object)
{
	char parent[BDEV_ALIAS_SIZE];
	struct volume_info info;

	volume_get_info(volume_of(bdev), &info);

	const char *type = info.is_thick ? "thick" : "thin";

	if (info.is_read_only)
		type = info.is_snapshot ? "snapshot" : "read-only";
	json_set_text(object, "type", type);
	json_set_number(object, "used", info.allocated);
	json_set_number(object, "mapped", info.mapped);
	snprintf(parent, sizeof(parent), "%.63s/%s", json_get_text(object, "store"),
		 info.parent_name);
	json_set_text(object, "parent", *info.parent_name ? parent : NULL);
	json_set_number(object, "created_at", info.created_at);
}

json_object *volume_report_volumes(const struct rpc_service *service)
{
	json_object *list = json_object_new_array();

	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(service->server)), in_set) {
		if (!bdev_belongs_to(bdev, &bdev_volume_kind))
			continue;

		json_object *object = json_append(list, json_object_new_object());

		json_set_text(object, "name", bdev->alias);
		json_set_text(object, "uuid", bdev->name);
		json_set(object, "store",
			 json_object_new_string_len(bdev->alias, (int)strcspn(bdev->alias, "/")));
		json_set_number(object, "size", bdev->block_count * bdev->block_size);
		if (bdev->placeholder_for)
			json_set_text(object, "type", "pending");
		else
			describe_use(bdev, object);
	}
	return list;
}
