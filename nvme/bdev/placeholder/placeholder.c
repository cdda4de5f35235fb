/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps a missing device's size and identifiers before the hosts, so that they keep their disk. */
#include "nvme/bdev/core/backend.h"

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

static const struct bdev_ops placeholder_ops = {.submit = placeholder_submit,
						.close = placeholder_close};

struct bdev *bdev_open_placeholder(const struct bdev_options *options, const uint8_t *nguid,
				   const uint8_t *eui64, struct error *error)
{
	struct bdev *bdev = calloc(1, sizeof(*bdev));

	if (!bdev || (options->source && !(bdev->source = strdup(options->source)))) {
		free(bdev);
		error_set(error, -ENOMEM, "cannot create a placeholder: out of memory");
		return NULL;
	}
	bdev->ops = &placeholder_ops;
	bdev->kind = BDEV_PLACEHOLDER;
	bdev->product_name = "Pending disk";
	/* A host that saw no cache now would send no Flush to the device that returns. */
	bdev->has_write_cache = true;
	bdev->can_deallocate = !options->is_read_only;
	if (bdev_init(bdev, options, error) < 0) {
		bdev_close(bdev);
		return NULL;
	}
	if (nguid)
		memcpy(bdev->nguid, nguid, sizeof(bdev->nguid));
	if (eui64)
		memcpy(bdev->eui64, eui64, sizeof(bdev->eui64));
	return bdev;
}
