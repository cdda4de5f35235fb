/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/rpc/bdev.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <uuid/uuid.h>

struct bdev *rpc_find_bdev(struct rpc_service *service, const char *name, struct error *error)
{
	struct bdev_set *set = server_bdevs(service->server);
	struct bdev *bdev = bdev_set_find(set, name);
	uuid_t uuid;

	if (!bdev && uuid_parse(name, uuid) == 0)
		bdev = bdev_set_find_by_uuid(set, uuid);
	if (!bdev)
		error_set(error, -ENODEV, "there is no bdev \"%.200s\"; bdev_get_bdevs lists them",
			  name);
	return bdev;
}

const char *rpc_make_up_bdev_name(struct rpc_service *service, const char *stem,
				  char name[BDEV_NAME_SIZE])
{
	do
		snprintf(name, BDEV_NAME_SIZE, "%s%u", stem, service->next_bdev_number++);
	while (bdev_set_find(server_bdevs(service->server), name));
	return name;
}

size_t rpc_controller_name_length(const struct bdev *bdev)
{
	return strrchr(bdev->name, 'n') - bdev->name;
}

bool rpc_bdev_is_of_controller(const struct bdev *bdev, const char *name)
{
	return bdev->drive_nsid && rpc_controller_name_length(bdev) == strlen(name) &&
	       strncmp(bdev->name, name, strlen(name)) == 0;
}

const char *const rpc_limit_names[BDEV_LIMIT_COUNT] = {"rw_ios_per_sec", "rw_mbytes_per_sec",
						       "r_mbytes_per_sec", "w_mbytes_per_sec"};

void rpc_describe_rate_limits(const struct bdev *bdev, json_object *object)
{
	for (unsigned kind = 0; kind < BDEV_LIMIT_COUNT; kind++)
		json_set_number(object, rpc_limit_names[kind], bdev->rate_limits[kind]);
}
