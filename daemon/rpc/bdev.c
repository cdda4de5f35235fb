/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/rpc/bdev.h"

#include "nvme/bdev/core/stack.h"

#include <errno.h>
#include <limits.h>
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

static bool is_part(const struct bdev *bdev)
{
	return bdev && (bdev->placeholder_for ?: bdev->kind)->open_parts;
}

unsigned rpc_find_parts(struct rpc_service *service, const json_object *params, struct bdev **parts)
{
	struct bdev_set *set = server_bdevs(service->server);
	char name[BDEV_NAME_SIZE];
	struct error ignored;
	unsigned count = 0;

	for (; count < BDEV_MAX_PARTS; count++) {
		parts[count] =
			bdev_set_find(set, bdev_part_name(name, bdev_part_prefix(params), count));
		if (!is_part(parts[count]))
			break;
	}

	/* The parts may be named after another of the base's names. */
	const struct bdev *base =
		count ? NULL : rpc_find_bdev(service, json_get_text(params, "base_bdev"), &ignored);
	const struct bdev_stack *above = base ? bdev_stack_above(base) : NULL;

	if (above)
		list_for_each(struct bdev, bdev, &above->devices, in_stack)
			if (is_part(bdev))
				parts[count++] = bdev;
	return count;
}

int rpc_bdev_bad_params_code(const struct bdev_kind *kind)
{
	if (kind->open_parts)
		return RPC_INVALID_PARAMS;
	return kind->bad_params_are_parse_error ? RPC_PARSE_ERROR : RPC_INTERNAL_ERROR;
}

bool rpc_may_name_volume(const char *name)
{
	uuid_t uuid;

	return uuid_parse(name, uuid) == 0 ||
	       (*name != '/' && strchr(name, '/') && strlen(name) < BDEV_ALIAS_SIZE);
}

void rpc_describe_backend(const struct bdev *bdev, json_object *object)
{
	const char *prefix = (bdev->placeholder_for ?: bdev->kind)->ns_prefix ?: "";
	const char *source = *bdev->alias ? bdev->alias : bdev->source;
	char text[PATH_MAX];

	snprintf(text, sizeof(text), "%.*s%s",
		 (int)(source ? strlen(prefix) : strcspn(prefix, ":")), prefix, source ?: "");
	json_set_text(object, "backend", text);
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
