/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK's methods that describe block devices. */
#include "daemon/methods/methods.h"
#include "daemon/rpc/bdev.h"
#include "daemon/rpc/describe.h"
#include "daemon/state/pending.h"
#include "nvme/bdev/core/kind.h"
#include "nvme/bdev/mirror/kind.h"
#include "nvme/bdev/stacked/stacked.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <uuid/uuid.h>

#define LOOK_AGAIN_DELAY (20 * MILLISECOND)

static json_object *describe_io_types(const struct bdev *bdev)
{
	static const char *const absent[] = {
		"reset",     "nvme_admin",	    "nvme_io",	       "nvme_io_md",
		"zcopy",     "get_zone_info",	    "zone_management", "zone_append",
		"abort",     "seek_hole",	    "seek_data",       "nvme_iov_md",
		"nvme_nssr", "write_uncorrectable",
	};
	json_object *types = json_object_new_object();

	json_set_flag(types, "read", true);
	json_set_flag(types, "write", !bdev->is_read_only);
	json_set_flag(types, "unmap", bdev->can_deallocate);
	json_set_flag(types, "flush", true);
	json_set_flag(types, "write_zeroes", !bdev->is_read_only);
	json_set_flag(types, "compare", true);
	json_set_flag(types, "compare_and_write", !bdev->is_read_only && !bdev->is_shared);
	json_set_flag(types, "copy", !bdev->is_read_only);
	for (size_t i = 0; i < ARRAY_SIZE(absent); i++)
		json_set_flag(types, absent[i], false);
	return types;
}

static json_object *describe_bdev(const struct bdev *bdev)
{
	const struct ns_hints *hints = &bdev->hints;
	json_object *object = json_object_new_object();
	json_object *driver_specific = json_object_new_object();

	json_set_text(object, "name", bdev->name);
	json_append(json_set(object, "aliases", json_object_new_array()),
		    *bdev->alias ? json_object_new_string(bdev->alias) : rpc_new_uuid(bdev->uuid));
	json_set_text(object, "product_name", bdev->kind->product_name);
	json_set_number(object, "block_size", bdev->block_size);
	json_set_number(object, "num_blocks", bdev->block_count);
	json_set_number(object, "preferred_write_alignment", hints->write_alignment);
	json_set_number(object, "preferred_write_granularity", hints->write_granularity);
	json_set_number(object, "optimal_write_size", hints->optimal_write);
	json_set_number(object, "preferred_unmap_alignment", hints->deallocate_alignment);
	json_set_number(object, "preferred_unmap_granularity", hints->deallocate_granularity);
	json_set(object, "uuid", rpc_new_uuid(bdev->uuid));
	if (bdev->kind->report)
		bdev->kind->report(bdev, object, driver_specific);
	rpc_describe_rate_limits(
		bdev, json_set(object, "assigned_rate_limits", json_object_new_object()));
	json_set_flag(object, "claimed", bdev->claim);
	if (bdev->claim)
		json_set_text(object, "claim_type", "exclusive_write");
	json_set_flag(object, "zoned", false);
	json_set(object, "supported_io_types", describe_io_types(bdev));
	json_set(object, "driver_specific", driver_specific);
	return object;
}

struct query {
	const char *name;
	uint32_t timeout_ms; /* how long to wait for the named device to appear */

	struct rpc_call *call;
	uint64_t deadline;
	struct loop_timer timer;
};

static const struct rpc_param get_params[] = {
	{"name", RPC_TEXT(struct query, name)},
	{"timeout", RPC_NUMBER(struct query, timeout_ms)},
	{0},
};

static void look_for_bdev(struct loop_timer *timer)
{
	struct query *query = container_of(timer, struct query, timer);
	struct rpc_service *service = query->call->service;
	struct loop *loop = server_loop(service->server);
	struct error error;
	const struct bdev *bdev = rpc_find_bdev(service, query->name, &error);

	if (bdev) {
		json_object *list = json_object_new_array();

		json_append(list, describe_bdev(bdev));
		rpc_succeed(query->call, list);
	} else if (!query->timeout_ms || service->stop_requested) {
		rpc_fail(query->call, error.code, "%s", error.text);
	} else if (loop->now >= query->deadline) {
		rpc_fail(query->call, -ETIMEDOUT, "%s", error.text);
	} else {
		loop_timer_set(loop, timer, loop->now + LOOK_AGAIN_DELAY);
	}
}

static void get_bdevs(struct rpc_call *call, void *state)
{
	struct server *server = call->service->server;
	struct query *query = state;

	if (query->name) {
		query->call = call;
		query->deadline = server_loop(server)->now + query->timeout_ms * MILLISECOND;
		loop_timer_init(&query->timer, look_for_bdev);
		look_for_bdev(&query->timer);
		return;
	}

	json_object *list = json_object_new_array();

	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(server)), in_set)
		json_append(list, describe_bdev(bdev));
	rpc_succeed(call, list);
}

static json_object *describe_controller(const struct bdev *bdev)
{
	json_object *object = json_object_new_object(), *path = json_object_new_object();

	json_set(object, "name",
		 json_object_new_string_len(bdev->name, (int)rpc_controller_name_length(bdev)));
	json_append(json_set(object, "ctrlrs", json_object_new_array()), path);
	bdev->kind->controller->report(bdev, path);
	if (bdev->is_leaving)
		json_set_text(path, "state", "deleting");
	return object;
}

static const struct rpc_param get_controllers_params[] = {
	{"name", RPC_TEXT(struct query, name)},
	{0},
};

static void get_controllers(struct rpc_call *call, void *state)
{
	struct list *devices = bdev_set_devices(server_bdevs(call->service->server));
	const char *name = ((struct query *)state)->name;
	json_object *list = json_object_new_array(), *seen = json_object_new_object();

	list_for_each(struct bdev, bdev, devices, in_set) {
		if (!bdev->kind->controller || json_get(seen, bdev->source))
			continue;
		json_set_flag(seen, bdev->source, true);
		if (!name || rpc_bdev_is_of_controller(bdev, name))
			json_append(list, describe_controller(bdev));
	}
	json_object_put(seen);
	if (!name || json_count(list)) {
		rpc_succeed(call, list);
		return;
	}
	json_object_put(list);
	rpc_fail(call, -EINVAL, "Controller %.200s does not exist; leave name out to list all",
		 name);
}

static const struct rpc_param get_raids_params[] = {
	{"category", RPC_IS_TEXT, .required = true},
	{0},
};

static void get_raids(struct rpc_call *call, void *state)
{
	static const char *const categories[] = {"all", "online", "configuring", "offline"};
	const char *category = json_get_text(call->params, "category");
	size_t index = 0;

	(void)state;
	while (index < ARRAY_SIZE(categories) && strcmp(categories[index], category) != 0)
		index++;
	if (index == ARRAY_SIZE(categories)) {
		rpc_fail(call, RPC_PARSE_ERROR,
			 "category: give all, online, configuring or offline");
		return;
	}

	json_object *list = json_object_new_array();

	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(call->service->server)),
		      in_set) {
		if (!bdev_belongs_to(bdev, &bdev_raid_kind))
			continue;

		json_object *object = json_object_new_object();

		json_set_text(object, "name", bdev->name);
		if (bdev->placeholder_for)
			bdev_raid_report_pending(
				bdev, pending_of_bdev(call->service->state, bdev)->params, object);
		else if (mirror_of(bdev))
			mirror_report(bdev, object);
		else
			bdev_raid_report(bdev, object);
		if (index == 0 || strcmp(json_get_text(object, "state"), category) == 0)
			json_append(list, object);
		else
			json_object_put(object);
	}
	rpc_succeed(call, list);
}

const struct rpc_method rpc_bdev_query_methods[] = {
	{"bdev_raid_get_bdevs", get_raids, get_raids_params, .bad_params_code = RPC_PARSE_ERROR},
	{"bdev_nvme_get_controllers", get_controllers, get_controllers_params, sizeof(struct query),
	 .bad_params_code = RPC_INTERNAL_ERROR},
	{"bdev_get_bdevs", get_bdevs, get_params, sizeof(struct query),
	 .bad_params_code = RPC_INTERNAL_ERROR},
	{0},
};
