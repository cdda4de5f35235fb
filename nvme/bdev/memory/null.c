/* SPDX-License-Identifier: BSD-3-Clause */
/* A device that drops writes and reads as zeros. */
#include "nvme/bdev/core/backend.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void null_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	static uint8_t zeros[BDEV_MAX_IO_SIZE]; /* never written, so it takes no memory */

	(void)thread;
	if (io->operation == BDEV_READ && io->may_lend)
		io->buffer = zeros;
	else if (io->operation == BDEV_READ)
		memset(io->buffer, 0, bdev_io_size(io));
	bdev_io_complete(io, NVME_SC_SUCCESS);
}

static int null_close(struct bdev *bdev, struct error *error)
{
	(void)error;
	free(bdev);
	return 0;
}

static const struct bdev_ops null_ops = {.submit = null_submit, .close = null_close};

struct bdev *bdev_open_null(struct bdev_set *set, const struct bdev_options *options,
			    struct error *error)
{
	struct bdev *bdev = malloc(sizeof(*bdev));

	(void)set;
	if (!bdev) {
		error_set(error, -ENOMEM, "cannot create a null device: out of memory");
		return NULL;
	}
	*bdev = (struct bdev){
		.ops = &null_ops,
		.kind = BDEV_NULL,
		.product_name = "Null disk",
		.can_deallocate = true,
		.deallocated_reads_zeros = true,
	};
	if (bdev_init(bdev, options, error) < 0) {
		free(bdev);
		return NULL;
	}
	return bdev;
}
