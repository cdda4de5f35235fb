/* SPDX-License-Identifier: BSD-3-Clause */
/* When a sync runs, and when its success can be believed. */
#pragma once

#include "nvme/bdev/file/queue.h"

/* True if `io` must now run a sync. Otherwise it waits for the worker's next one. */
bool file_sync_join(struct file_queue *queue, struct bdev_io *io);

/*
 * Ends the sync that `io` ran, and returns the I/O that must run the next, or NULL. After a
 * success, each I/O that it served comes to file_step_synced(), perhaps within this call.
 */
struct bdev_io *file_sync_end(struct file_queue *queue, struct bdev_io *io, bool has_succeeded);

/*
 * Brackets a request that may be the only one to learn of lost writes, from before it starts until
 * any loss is recorded. Repeating either call does nothing.
 */
void file_sync_begin_pending(struct bdev_io *io);
void file_sync_end_pending(struct bdev_io *io);

void file_sync_record_loss(struct file_disk *disk, int code);
