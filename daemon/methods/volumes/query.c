/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK's methods that list the open stores and their volumes. */
#include "daemon/methods/methods.h"
#include "daemon/methods/volumes/job.h"
#include "daemon/rpc/describe.h"

struct query {
	const char *uuid, *name;
};

static void add_store(struct volume_store *store, json_object *list)
{
	json_object *object = json_append(list, json_object_new_object());
	struct volume_store_info info;

	volume_store_get_info(store, &info);
	json_set(object, "uuid", rpc_new_uuid(info.uuid));
	json_set_text(object, "name", info.name);
	json_set_text(object, "base_bdev", info.base->name);
	json_set_number(object, "total_data_clusters", info.capacity / info.size_unit);
	json_set_number(object, "free_clusters", info.available / info.size_unit);
	json_set_number(object, "block_size", info.block_size);
	json_set_number(object, "cluster_size", info.size_unit);
	json_set_number(object, "max_growable_size", VOLUME_MAX_SIZE);
}

static void add_volumes(struct volume_store *store, json_object *list)
{
	struct volume_store_info owner;
	struct volume_info info;

	volume_store_get_info(store, &owner);
	list_for_each(struct bdev, bdev, &volume_store_stack(store)->devices, in_stack) {
		json_object *object = json_append(list, json_object_new_object());

		volume_get_info(volume_of(bdev), &info);
		json_set_text(object, "alias", bdev->alias);
		json_set_text(object, "uuid", bdev->name);
		json_set_text(object, "name", info.name);
		json_set_flag(object, "is_thin_provisioned", !info.is_thick);
		json_set_flag(object, "is_snapshot", info.is_snapshot);
		json_set_flag(object, "is_clone", *info.parent_name);
		json_set_flag(object, "is_esnap_clone", false);
		json_set_flag(object, "is_degraded", false);
		json_set_number(object, "num_allocated_clusters",
				howmany(info.allocated, owner.size_unit));

		json_object *lvs = json_set(object, "lvs", json_object_new_object());

		json_set_text(lvs, "name", owner.name);
		json_set(lvs, "uuid", rpc_new_uuid(owner.uuid));
	}
}

static void list_stores(struct rpc_call *call, const struct query *query,
			void (*add)(struct volume_store *store, json_object *list))
{
	struct volume_store *named = NULL;
	struct error error;

	if (query->uuid || query->name) {
		named = rpc_find_store(call->service, query->uuid, query->name, &error);
		if (!named) {
			rpc_fail(call, error.code, "%s", error.text);
			return;
		}
	}

	json_object *list = json_object_new_array();

	volume_stores_for_each(store, server_volume_stores(call->service->server))
		if (!named || store == named)
			add(store, list);
	rpc_succeed(call, list);
}

static const struct rpc_param stores_params[] = {
	{"uuid", RPC_TEXT(struct query, uuid)},
	{"lvs_name", RPC_TEXT(struct query, name)},
	{0},
};

static void get_stores(struct rpc_call *call, void *state)
{
	list_stores(call, state, add_store);
}

static const struct rpc_param volumes_params[] = {
	{"lvs_uuid", RPC_TEXT(struct query, uuid)},
	{"lvs_name", RPC_TEXT(struct query, name)},
	{0},
};

static void get_volumes(struct rpc_call *call, void *state)
{
	list_stores(call, state, add_volumes);
}

#define QUERY sizeof(struct query), .bad_params_code = RPC_INTERNAL_ERROR

const struct rpc_method rpc_volume_query_methods[] = {
	{"bdev_lvol_get_lvstores", get_stores, stores_params, QUERY},
	{"bdev_lvol_get_lvols", get_volumes, volumes_params, QUERY},
	{0},
};
