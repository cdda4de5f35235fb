/* SPDX-License-Identifier: BSD-3-Clause */
/* Tells storage that is out of reach from a bad block, and notices when it is back. */
#pragma once

#include "nvme/bdev/core/bdev.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

struct file_probe {
	atomic_bool is_lost;
	const struct bdev *bdev;
	int fd;

	pthread_mutex_t lock; /* of the next two */
	pthread_t watcher;
	bool has_watcher; /* which may have ended, but is yet to be joined */
	sem_t closing;
};

void file_probe_init(struct file_probe *probe, const struct bdev *bdev, int fd);

/*
 * After an I/O has failed. It blocks. It returns false if the storage is lost, and then `is_lost`
 * is set until it is back.
 */
bool file_probe_run(struct file_probe *probe);

/* Watches for the storage's return, if an earlier daemon has left `is_lost` set. */
void file_probe_inherit_loss(struct file_probe *probe);

/* It may block. */
void file_probe_destroy(struct file_probe *probe);
