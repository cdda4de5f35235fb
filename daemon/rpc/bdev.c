/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/rpc/bdev.h"

#include <errno.h>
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

int rpc_check_drive_transport(const char *trtype, struct error *error)
{
	if (strcasecmp(trtype, "PCIe") == 0)
		return 0;
	return error_set(error, -EINVAL,
			 "trtype: \"%.40s\" is not supported; use PCIe, TCP or RDMA", trtype);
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

void rpc_describe_file_access(const struct bdev *bdev, json_object *object)
{
	if (bdev->is_read_only)
		json_set_flag(object, "readonly", true);
	if (bdev->is_shared)
		json_set_flag(object, "nvmfx_shared", true);
	if (bdev->keeps_allocation)
		json_set_flag(object, "fallocate", false);
}

void rpc_describe_rate_limits(const struct bdev *bdev, json_object *object)
{
	static const char *const names[BDEV_LIMIT_COUNT] = {"rw_ios_per_sec", "rw_mbytes_per_sec",
							    "r_mbytes_per_sec", "w_mbytes_per_sec"};

	for (unsigned kind = 0; kind < BDEV_LIMIT_COUNT; kind++)
		json_set_number(object, names[kind], bdev->rate_limits[kind]);
}
