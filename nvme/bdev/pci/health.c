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

int drive_health_refresh(struct drive *drive, struct error *error)
{
	const struct nvme_smart_log *log = &drive->memory->smart_log;
	struct drive_health *health = &drive->health;
	struct nvme_sqe command = {
		.opcode = nvme_admin_get_log_page,
		.nsid = NVME_NSID_ALL,
		.prp = {pci_controller_iova(&drive->pci, log)},
		.cdw10 = (sizeof(*log) / sizeof(uint32_t) - 1) << 16 | NVME_LOG_LID_SMART,
	};
	int result = pci_controller_admin(&drive->pci, command, NULL, error);
	uint64_t now = clock_now();

	health->tried_at = now;
	health->due_at = now + IDLE_INTERVAL;
	if (result != 0)
		return MIN(result, 0);
	if (log->critical_warning & ~health->copy.log.critical_warning)
		log_warning("%s: the drive reports critical warning %#x; see `nvme smart-log` on a "
			    "host",
			    drive->pci.device->address, log->critical_warning);
	pthread_mutex_lock(&health->lock);
	health->copy = (struct bdev_health){.log = *log, .read_at = now};
	pthread_mutex_unlock(&health->lock);
	return 0;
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
