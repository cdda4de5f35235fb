/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/placeholder/placeholder.h"

#include "nvme/bdev/core/backend.h"
#include "nvme/bdev/core/upgrade_ops.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A path error, on which a host holds the command or tries another path. */
static void placeholder_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	(void)thread;
	bdev_io_complete(io, NVME_STATUS(NVME_SCT_PATH, NVME_SC_ANA_INACCESSIBLE));
}

static int placeholder_close(struct bdev *bdev, struct error *error)
{
	(void)error;
	free((char *)bdev->source);
	free(bdev);
	return 0;
}

static struct bdev *placeholder_adopt(struct bdev_set *set, const struct bdev *original,
				      struct parcel_node *described, struct error *error)
{
	struct bdev *bdev = bdev_alloc_like(sizeof(*bdev), original, error);

	(void)set;
	(void)described;
	if (!bdev || !original->source || (bdev->source = strdup(original->source)))
		return bdev;
	free(bdev);
	error_set(error, -ENOMEM, "out of memory");
	return NULL;
}

const struct bdev_kind bdev_placeholder_kind = {
	.upgrade = &(const struct bdev_upgrade_ops){"placeholder", .adopt = placeholder_adopt},
	.product_name = "Pending disk",
	.retention = BDEV_KEEPS_DATA,
	.submit = placeholder_submit,
	.close = placeholder_close,
};

struct bdev *bdev_open_placeholder(const struct bdev_kind *missing,
				   const struct bdev_options *options, const uint8_t *nguid,
				   const uint8_t *eui64, struct error *error)
{
	struct bdev *bdev = bdev_alloc(sizeof(*bdev), &bdev_placeholder_kind, options, error);

	if (!bdev)
		return NULL;
	if (options->source && !(bdev->source = strdup(options->source))) {
		free(bdev);
		error_set(error, -ENOMEM, "cannot create a placeholder: out of memory");
		return NULL;
	}
	bdev->placeholder_for = missing;
	bdev->is_remote = missing->is_remote;
	/* A host that saw no cache now would send no Flush to the device that returns. */
	bdev->has_write_cache = true;
	bdev->can_deallocate = !options->is_read_only;
	if (nguid)
		memcpy(bdev->nguid, nguid, sizeof(bdev->nguid));
	if (eui64)
		memcpy(bdev->eui64, eui64, sizeof(bdev->eui64));
	return bdev;
}

struct stand_in {
	struct bdev bdev;
	struct bdev_kind kind; /* the real one's properties, without its operations */
};

struct bdev *bdev_open_stand_in(const struct bdev_kind *kind, const char *product_name,
				const struct bdev_options *options, struct error *error)
{
	struct stand_in *stand_in =
		bdev_alloc(sizeof(*stand_in), &bdev_placeholder_kind, options, error);

	if (!stand_in)
		return NULL;
	stand_in->kind = (struct bdev_kind){
		.product_name = product_name,
		.why_not_shareable = kind->why_not_shareable,
	};
	stand_in->bdev.kind = &stand_in->kind;
	stand_in->bdev.retention = kind->retention;
	return &stand_in->bdev;
}
