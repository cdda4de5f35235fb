/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/slow_bdev.h"

#include "nvme/bdev/core/backend.h"

#include <stdlib.h>

static void slow_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	struct slow_bdev *slow = container_of(io->bdev, struct slow_bdev, bdev);

	slow->thread = thread;
	slow->waiting_count++;
	list_append(&slow->waiting, &io->waiting);
}

static int slow_close(struct bdev *bdev, struct error *error)
{
	struct slow_bdev *slow = container_of(bdev, struct slow_bdev, bdev);
	int result = bdev_close_checked(slow->ram, error);

	free(slow);
	return result;
}

struct slow_bdev *slow_bdev_wrap(struct bdev *ram)
{
	struct slow_bdev *slow = malloc(sizeof(*slow));

	assert(slow);
	*slow = (struct slow_bdev){.bdev = *ram, .kind = *ram->kind, .ram = ram};
	slow->kind.close = slow_close;
	slow->bdev.kind = &slow->kind;
	slow->bdev.submit = slow_submit;
	slow->bdev.has_write_cache = true;
	list_init(&slow->bdev.in_set);
	list_init(&slow->waiting);
	return slow;
}

struct bdev_io *slow_bdev_oldest(struct slow_bdev *slow)
{
	assert(slow->waiting_count);
	return list_first(&slow->waiting, struct bdev_io, waiting);
}

void slow_bdev_finish(struct slow_bdev *slow, nvme_status_t status)
{
	struct bdev_io *io = slow_bdev_oldest(slow);

	list_remove(&io->waiting);
	slow->waiting_count--;
	if (status)
		bdev_io_complete(io, status);
	else
		bdev_submit(slow->thread, slow->ram, io);
}
