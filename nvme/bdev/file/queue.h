/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One file's I/O on one worker. A file that hangs must not hold up the others, so each has its own
 * limits on requests under way, beyond which its I/O waits in its own lists.
 */
#pragma once

#include "nvme/bdev/file/disk.h"
#include "nvme/bdev/file/offload.h"
#include "nvme/bdev/file/ring.h"

#define FILE_JOB_COUNT 4

enum file_lane {
	LANE_TRANSFER,
	LANE_POLLED,
	LANE_BLOCKING, /* each takes a kernel thread, and more at once would gain nothing */
	LANE_CHAINED,  /* they would only contend for the inode's lock, so they go in batches */
	LANE_OFFLOAD,  /* not for io_uring */
	LANE_COUNT
};

struct file_job {
	struct offload_job job;
	struct bdev_io *io; /* NULL while it is free */
};

/* sync.c's. */
struct file_sync_queue {
	bool is_running;
	bool awaits_wakeup;
	struct list next;	 /* I/O for the sync after the running one */
	struct list served;	 /* by the running one, beside the I/O that started it */
	struct list unconfirmed; /* its sync has succeeded, but another may yet have failed */
	struct message wakeup;
};

struct file_queue {
	_Alignas(CACHE_LINE) struct file_ring *ring;
	unsigned started[LANE_COUNT];
	unsigned next_batch; /* how many wait in LANE_CHAINED */
	struct list waiting[LANE_COUNT];
	struct offload *offload;
	struct file_sync_queue syncs;
	struct file_job jobs[FILE_JOB_COUNT];
};

/* The first file in a set starts the rings. */
int file_queues_create(struct file_disk *disk, struct bdev_set *set, struct error *error);
void file_queues_destroy(struct file_disk *disk);

/* Makes one request for `io`, as soon as the lane has room. */
void file_queue_start(struct file_queue *queue, struct bdev_io *io, enum file_lane lane);

/* Passes the place of a request that is done on to the next that waits. */
void file_queue_end(struct file_queue *queue, enum file_lane lane);
