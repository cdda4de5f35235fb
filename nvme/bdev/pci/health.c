/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A copy of the drive's SMART log, which the supervisor keeps fresh. Some drives pause their I/O to
 * produce the log, so it is read seldom unless someone asks for it.
 */
#include "nvme/bdev/pci/drive.h"
#include "nvme/support/log.h"

#include <string.h>

#define IDLE_INTERVAL (60 * SECOND)
#define MIN_INTERVAL SECOND

int drive_read_sanitize_log(struct drive *drive, struct nvme_sanitize_log_page *log,
			    struct error *error)
{
	struct drive_health *health = &drive->health;
	int result = drive_get_log(drive, NVME_LOG_LID_SANITIZE, log, sizeof(*log), error);
	bool is_sanitizing =
		(log->sstat & NVME_SANITIZE_SSTAT_STATUS_MASK) == DRIVE_SANITIZE_IN_PROGRESS;

	pthread_mutex_lock(&health->lock);
	health->summary.is_sanitizing = is_sanitizing;
	health->summary.sanitize_progress = log->sprog;
	pthread_mutex_unlock(&health->lock);
	if (is_sanitizing)
		health->due_at = clock_now() + MIN_INTERVAL;
	return result;
}

static int refresh_smart_log(struct drive *drive, struct error *error)
{
	struct drive_health *health = &drive->health;
	struct nvme_smart_log log;
	int result = drive_get_log(drive, NVME_LOG_LID_SMART, &log, sizeof(log), error);
	uint64_t now = clock_now();

	health->tried_at = now;
	if (result != 0)
		return result;
	if (log.critical_warning & ~health->copy.log.critical_warning)
		log_warning(
			"%s: the drive reports critical warning %#x; see `nvmfxd drive health %s`",
			drive->pci.device->address, log.critical_warning,
			drive->pci.device->address);
	pthread_mutex_lock(&health->lock);
	health->copy = (struct bdev_health){.log = log, .read_at = now};
	pthread_mutex_unlock(&health->lock);
	return 0;
}

int drive_health_refresh(struct drive *drive, struct error *error)
{
	struct nvme_sanitize_log_page log;
	int result = refresh_smart_log(drive, error);

	drive->health.due_at = clock_now() + IDLE_INTERVAL;
	if (result >= 0 && drive->can_sanitize)
		result = drive_read_sanitize_log(drive, &log, error);
	return MIN(result, 0);
}

int drive_read_smart_log(struct drive *drive, struct nvme_smart_log *log, struct error *error)
{
	if (drive_lock(drive, error) < 0)
		return error->code;

	int result = refresh_smart_log(drive, error);

	*log = drive->health.copy.log;
	return drive_unlock(drive, result ? error->code : 0);
}

void drive_get_summary(struct drive *drive, struct drive_summary *summary)
{
	pthread_mutex_lock(&drive->health.lock);
	*summary = drive->health.summary;
	pthread_mutex_unlock(&drive->health.lock);
	summary->has_failed = drive->epoch == DRIVE_EPOCH_DEAD;
}

void drive_health_get(struct bdev *bdev, struct bdev_health *copy)
{
	struct drive *drive = container_of(bdev, struct drive_namespace, bdev)->drive;
	struct drive_health *health = &drive->health;

	pthread_mutex_lock(&health->lock);
	*copy = health->copy;
	pthread_mutex_unlock(&health->lock);
	copy->has_failed = drive->epoch == DRIVE_EPOCH_DEAD;
	if (clock_now() >= health->tried_at + MIN_INTERVAL &&
	    atomic_exchange(&health->due_at, 0) != 0)
		sem_post(&drive->wakeup);
}

enum bdev_reach drive_get_reach(const struct bdev *bdev)
{
	const struct drive *drive = container_of(bdev, struct drive_namespace, bdev)->drive;

	return drive->epoch == DRIVE_EPOCH_DEAD ? BDEV_LOST : BDEV_REACHABLE;
}

uint64_t drive_count_resets(const struct bdev *bdev)
{
	return container_of(bdev, struct drive_namespace, bdev)->drive->epoch / 2;
}
