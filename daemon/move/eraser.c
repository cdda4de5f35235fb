/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/move/eraser.h"

#include "nvme/bdev/core/backend.h"

#define STEP_SIZE (8 * MIB) /* an upgrade waits for one */

static void report(struct message *message)
{
	struct eraser *eraser = container_of(message, struct eraser, message);

	eraser->done(eraser, eraser->io.status);
}

static void take_step(struct message *message);

/* By way of the mailbox, so that the worker has polled once more before the bdev is closed. */
static void step_done(struct bdev_io *io)
{
	struct eraser *eraser = container_of(io, struct eraser, io);

	if (!io->status) {
		eraser->erased += io->block_count;
		eraser->is_complete = io->operation == BDEV_FLUSH;
	}
	mailbox_post(&eraser->thread->mailbox, &eraser->message, take_step);
}

static void take_step(struct message *message)
{
	struct eraser *eraser = container_of(message, struct eraser, message);
	uint64_t left = eraser->block_count - eraser->erased;

	if (eraser->io.status || eraser->is_complete || eraser->is_interrupted) {
		mailbox_post(eraser->home, message, report);
		return;
	}
	eraser->io = (struct bdev_io){
		.operation = left ? BDEV_WRITE_ZEROES : BDEV_FLUSH,
		.may_deallocate = true,
		.first_block = left ? eraser->erased : 0,
		.block_count = MIN(left, STEP_SIZE / eraser->bdev->block_size),
		.done = step_done,
	};
	bdev_submit(eraser->thread, eraser->bdev, &eraser->io);
}

void eraser_start(struct eraser *eraser, struct server *server, struct bdev *bdev,
		  uint64_t block_count)
{
	eraser->bdev = bdev;
	eraser->block_count = MIN(block_count, bdev->block_count);
	/* A failed flush may have lost the zeros too. */
	if (eraser->io.status || eraser->erased > eraser->block_count)
		eraser->erased = 0;
	eraser->io.status = NVME_SC_SUCCESS;
	eraser->is_interrupted = false;
	eraser->thread = bdev_set_thread(server_bdevs(server), 0);
	eraser->home = &server_loop(server)->mailbox;
	mailbox_post(&eraser->thread->mailbox, &eraser->message, take_step);
}
