/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An errno does not say whether storage is lost: a pulled disk, a multipath device without paths
 * and a bad block may all give EIO. So storage counts as lost while neither its first block nor its
 * last can be read. Hosts that have failed over send it no I/O, so a thread watches for its return.
 */
#include "nvme/bdev/file/probe.h"

#include "nvme/bdev/file/disk.h"
#include "nvme/support/clock.h"
#include "nvme/support/log.h"

#include <fcntl.h>
#include <unistd.h>

#define WATCH_INTERVAL (500 * MILLISECOND)

static bool can_read(const struct file_probe *probe, uint64_t block)
{
	_Alignas(BDEV_BUFFER_ALIGNMENT) uint8_t buffer[BDEV_MAX_BLOCK_SIZE];
	off_t size = probe->bdev->block_size, offset = (off_t)block * size;
	off_t page_size = sysconf(_SC_PAGESIZE);

	/* The page cache must not answer for the storage. */
	posix_fadvise(probe->fd, offset - offset % page_size, MAX(size, page_size),
		      POSIX_FADV_DONTNEED);
	return pread(probe->fd, buffer, size, offset) == size;
}

static bool is_readable(const struct file_probe *probe)
{
	return can_read(probe, 0) || can_read(probe, probe->bdev->block_count - 1);
}

static void set_lost(struct file_probe *probe, bool is_lost)
{
	probe->is_lost = is_lost;
	bdev_report_reach(&container_of(probe, struct file_disk, probe)->bdev);
}

static void *watch(void *argument)
{
	struct file_probe *probe = argument;

	do {
		uint64_t due = clock_now() + WATCH_INTERVAL;
		const struct timespec deadline = {(time_t)(due / SECOND), (long)(due % SECOND)};

		if (sem_clockwait(&probe->closing, CLOCK_MONOTONIC, &deadline) == 0)
			return NULL;
	} while (!is_readable(probe));
	log_info("%s: it can be read again", probe->bdev->source);
	set_lost(probe, false);
	return NULL;
}

static void note_loss(struct file_probe *probe)
{
	if (probe->has_watcher)
		pthread_join(probe->watcher, NULL);
	set_lost(probe, true);
	probe->has_watcher = pthread_create(&probe->watcher, NULL, watch, probe) == 0;
	if (probe->has_watcher)
		log_error("%s: it cannot be read at all; restore the path to its storage, or if it "
			  "was removed, delete bdev %s and create it again",
			  probe->bdev->source, probe->bdev->name);
	else
		set_lost(probe, false); /* nothing would ever clear it */
}

bool file_probe_run(struct file_probe *probe)
{
	if (probe->is_lost)
		return false;
	if (is_readable(probe))
		return true;
	pthread_mutex_lock(&probe->lock);
	if (!probe->is_lost)
		note_loss(probe);
	pthread_mutex_unlock(&probe->lock);
	return !probe->is_lost;
}

void file_probe_inherit_loss(struct file_probe *probe)
{
	pthread_mutex_lock(&probe->lock);
	if (probe->is_lost)
		note_loss(probe);
	pthread_mutex_unlock(&probe->lock);
}

void file_probe_init(struct file_probe *probe, const struct bdev *bdev, int fd)
{
	probe->bdev = bdev;
	probe->fd = fd;
	pthread_mutex_init(&probe->lock, NULL);
	sem_init(&probe->closing, 0, 0);
}

void file_probe_destroy(struct file_probe *probe)
{
	if (!probe->bdev)
		return;
	sem_post(&probe->closing);
	if (probe->has_watcher)
		pthread_join(probe->watcher, NULL);
	sem_destroy(&probe->closing);
	pthread_mutex_destroy(&probe->lock);
}
