/* SPDX-License-Identifier: BSD-3-Clause */
/* I/O to files and block devices, on one io_uring for each thread. */
#pragma once

#include "nvme/bdev/file/disk.h"

/* Allocates `queues`, which the caller frees. The first file in a set starts the rings. */
int file_ring_attach(struct file_disk *disk, struct bdev_set *set, struct error *error);

void file_ring_submit(struct bdev_thread *thread, struct bdev_io *io);
