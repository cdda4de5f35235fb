/* SPDX-License-Identifier: BSD-3-Clause */
/* What an I/O to a file or block device asks of the kernel, step by step. */
#pragma once

#include "nvme/bdev/core/bdev.h"

struct file_queue;
struct io_uring_sqe;

void file_submit(struct bdev_thread *thread, struct bdev_io *io);

/* For a step in io_uring. True if one thread should run it in a chain with others of its file. */
bool file_step_prepare(struct io_uring_sqe *sqe, const struct bdev_io *io);

/* For an offloaded step. It blocks, and returns 0 or a negative errno. */
int file_step_call(struct bdev_io *io);

void file_step_done(struct bdev_io *io, unsigned thread_index, int result);

/* A sync has served `io`, and every loss that it could have hidden is recorded. */
void file_step_synced(struct file_queue *queue, struct bdev_io *io);
