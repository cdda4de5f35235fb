/* SPDX-License-Identifier: BSD-3-Clause */
/* The two kinds' tables: a file's parameters, and what reports say of it. */
#include "nvme/bdev/file/disk.h"
#include "nvme/bdev/file/file.h"
#include "nvme/bdev/file/steps.h"

static const struct rpc_param file_params[] = {
	{"name", RPC_IS_TEXT, .required = true},
	{"filename", RPC_IS_TEXT, .required = true},
	{"block_size", RPC_IS_NUMBER(uint32_t)},
	{"uuid", RPC_IS_UUID},
	{"readonly", RPC_IS_FLAG},
	{"nvmfx_shared", RPC_IS_FLAG},
	{"fallocate", RPC_IS_FLAG},
	{"nowait", RPC_IGNORED},
	{0},
};

static struct bdev *open_aio(struct bdev_set *set, const struct bdev_options *options,
			     struct error *error)
{
	return file_open(set, &bdev_aio_kind, options, error);
}

static struct bdev *open_uring(struct bdev_set *set, const struct bdev_options *options,
			       struct error *error)
{
	return file_open(set, &bdev_uring_kind, options, error);
}

static void add_path_and_access(const struct bdev *bdev, json_object *object)
{
	json_set_text(object, "filename", bdev->source);
	if (bdev->is_read_only)
		json_set_flag(object, "readonly", true);
	if (bdev->is_shared)
		json_set_flag(object, "nvmfx_shared", true);
	if (container_of(bdev, struct file_disk, bdev)->forbids_fallocate)
		json_set_flag(object, "fallocate", false);
}

static void file_describe(const struct bdev *bdev, json_object *params)
{
	json_set_number(params, "block_size", bdev->block_size);
	add_path_and_access(bdev, params);
}

static void file_report(const struct bdev *bdev, json_object *entry, json_object *driver_specific)
{
	(void)entry;
	add_path_and_access(bdev,
			    json_set(driver_specific, bdev->kind->name, json_object_new_object()));
}

static void file_get_health(struct bdev *bdev, struct bdev_health *health)
{
	const struct file_disk *disk = container_of(bdev, struct file_disk, bdev);

	*health = (struct bdev_health){.has_failed = disk->syncs.error ||
						     file_guard_failure(&disk->guard)};
}

static enum bdev_reach file_get_reach(const struct bdev *bdev)
{
	const struct file_disk *disk = file_disk_of(bdev);

	return disk->probe.is_lost || file_guard_failure(&disk->guard) ? BDEV_LOST : BDEV_REACHABLE;
}

static int parse_path(const char *path, bool is_read_only, json_object *params, struct error *error)
{
	(void)error;
	json_set_text(params, "filename", path);
	if (is_read_only)
		json_set_flag(params, "readonly", true);
	return 0;
}

#define FILE_KIND                                                                                  \
	.retention = BDEV_KEEPS_DATA, .create_params = file_params, .describe = file_describe,     \
	.submit = file_submit, .close = file_close, .report = file_report,                         \
	.get_health = file_get_health, .get_reach = file_get_reach, .measure = file_measure,       \
	.seeks_data = true, .source_param = "filename", .source_is_path = true,                    \
	.why_not_shareable = "it is open for this daemon alone; create the bdev with nvmfx_shared"

const struct bdev_kind bdev_aio_kind = {
	FILE_KIND,
	.name = "aio",
	.product_name = "AIO disk",
	.create_method = "bdev_aio_create",
	.delete_method = "bdev_aio_delete",
	.rescan_method = "bdev_aio_rescan",
	.open = open_aio,
	.upgrade = &file_aio_upgrade,
	.ns_prefix = "",
	.parse_ns = parse_path,
	.name_stem = "File",
};

const struct bdev_kind bdev_uring_kind = {
	FILE_KIND,
	.name = "uring",
	.product_name = "URING bdev",
	.create_method = "bdev_uring_create",
	.delete_method = "bdev_uring_delete",
	.rescan_method = "bdev_uring_rescan",
	.open = open_uring,
	.upgrade = &file_uring_upgrade,
	.alias_of = &bdev_aio_kind,
	.hides_open_errno = true,
};
