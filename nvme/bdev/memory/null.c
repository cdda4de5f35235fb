/* SPDX-License-Identifier: BSD-3-Clause */
/* A device that drops writes and reads as zeros. */
#include "nvme/bdev/core/backend.h"
#include "nvme/bdev/core/upgrade_ops.h"
#include "nvme/bdev/memory/memory.h"

static void null_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	(void)thread;
	if (io->operation == BDEV_READ)
		bdev_io_complete_zeros(io);
	else
		bdev_io_complete(io, NVME_SC_SUCCESS);
}

struct bdev *bdev_open_null(struct bdev_set *set, const struct bdev_options *options,
			    struct error *error)
{
	struct bdev *bdev = bdev_alloc(sizeof(*bdev), &bdev_null_kind, options, error);

	(void)set;
	if (bdev)
		bdev->can_deallocate = bdev->deallocated_reads_zeros = true;
	return bdev;
}

static const struct rpc_param null_params[] = {
	{"name", RPC_IS_TEXT, .required = true},
	BDEV_GEOMETRY_PARAMS,
	{"uuid", RPC_IS_UUID},
	{"md_size", BDEV_REFUSE_PROTECTION},
	{"dif_type", BDEV_REFUSE_PROTECTION},
	{"dif_is_head_of_md", BDEV_REFUSE_PROTECTION},
	{"dif_pi_format", BDEV_REFUSE_PROTECTION},
	{"optimal_write_size", RPC_IGNORED},
	{"preferred_unmap_alignment", RPC_IGNORED},
	{"preferred_unmap_granularity", RPC_IGNORED},
	{"preferred_write_alignment", RPC_IGNORED},
	{"preferred_write_granularity", RPC_IGNORED},
	{0},
};

const struct bdev_kind bdev_null_kind = {
	.name = "null",
	.product_name = "Null disk",
	.retention = BDEV_STORES_NOTHING,
	.create_method = "bdev_null_create",
	.delete_method = "bdev_null_delete",
	.resize_method = "bdev_null_resize",
	.create_params = null_params,
	.open = bdev_open_null,
	.describe = bdev_describe_geometry,
	.submit = null_submit,
	.upgrade = BDEV_UPGRADE_BY_REOPENING("null"),
	.ns_prefix = "null:",
	.ns_syntax = "SIZE",
	.parse_ns = bdev_parse_size,
	.name_stem = "Null",
};
