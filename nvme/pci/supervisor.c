/* SPDX-License-Identifier: BSD-3-Clause */
/* The thread that aborts a drive's overdue commands, resets it and watches its health. See
 * driver.h. */
#include "nvme/pci/driver.h"
#include "nvme/support/log.h"

#include <signal.h>
#include <string.h>

static bool reset_is_wanted(const struct drive *drive)
{
	return drive->broken_epoch == drive->epoch;
}

static void send_aborts(struct drive *drive, struct drive_queue *queue)
{
	for (unsigned i = 0; i < DRIVE_MAX_ENTRIES; i++) {
		uint32_t request = atomic_exchange(&queue->abort_requests[i], 0);
		struct nvme_sqe command = {
			.opcode = nvme_admin_abort_cmd,
			.cdw10 = request << 16 | queue->rings.id,
		};
		struct error error;

		if (!request || reset_is_wanted(drive) || drive->closing)
			continue;
		log_warning("%s: a command on queue %u timed out; aborting it",
			    drive->device->address, queue->rings.id);
		if (drive_admin(drive, command, NULL, &error) < 0)
			drive->broken_epoch = drive->epoch;
	}
}

static const char *trouble_of(const struct drive *drive)
{
	uint32_t status = drive_read(drive, NVME_REG_CSTS);

	if (NVME_CSTS_CFS(status))
		return "fatal controller status";
	return NVME_CSTS_RDY(status) ? "commands are stuck" : "it is no longer ready";
}

static void reset(struct drive *drive)
{
	const char *address = drive->device->address;
	struct error error;

	if (!drive_is_gone(drive))
		log_warning("%s: %s; resetting the drive", address, trouble_of(drive));
	drive->epoch++;
	for (unsigned i = 0; i < drive->queue_count; i++) {
		while (drive->queues[i].engaged && !drive->closing)
			drive_pause();
	}
	if (drive_start(drive, &error) == 0) {
		drive->epoch++;
		log_info("%s: the drive works again", address);
	} else if (!drive->closing) {
		drive->device->ops->stop_dma(drive->device);
		drive->epoch = DRIVE_EPOCH_DEAD;
		log_error("%s: %s; its I/O fails until it is detached and attached again", address,
			  error.text);
	}
}

static void wait_for_work(struct drive *drive)
{
	uint64_t due_at = drive->health.due_at;
	struct timespec deadline = {(time_t)(due_at / SECOND), (long)(due_at % SECOND)};

	pthread_mutex_unlock(&drive->admin_lock);
	sem_clockwait(&drive->attention, CLOCK_MONOTONIC, &deadline);
	pthread_mutex_lock(&drive->admin_lock);
}

static void refresh_health(struct drive *drive)
{
	struct error error;

	if (!reset_is_wanted(drive) && clock_now() >= drive->health.due_at &&
	    drive_health_refresh(drive, &error) < 0 && !drive->closing)
		drive->broken_epoch = drive->epoch;
}

static void *supervise(void *argument)
{
	struct drive *drive = argument;

	pthread_mutex_lock(&drive->admin_lock);
	while (drive->epoch != DRIVE_EPOCH_DEAD) {
		wait_for_work(drive);
		for (unsigned i = 0; i < drive->queue_count; i++)
			send_aborts(drive, &drive->queues[i]);
		refresh_health(drive);
		if (drive->closing)
			break;
		if (reset_is_wanted(drive))
			reset(drive);
	}
	pthread_mutex_unlock(&drive->admin_lock);
	return NULL;
}

int drive_supervisor_start(struct drive *drive, struct error *error)
{
	sigset_t all, previous;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);

	int code = pthread_create(&drive->supervisor, NULL, supervise, drive);

	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	if (code)
		return error_set(error, -code, "cannot start a thread: %s", strerror(code));
	pthread_setname_np(drive->supervisor, "nvmfx-drive");
	drive->has_supervisor = true;
	return 0;
}

void drive_supervisor_stop(struct drive *drive)
{
	if (!drive->has_supervisor)
		return;
	drive->closing = true;
	sem_post(&drive->attention);
	pthread_join(drive->supervisor, NULL);
	/* The shutdown's admin commands are worth waiting for, unless the drive is stuck. */
	drive->closing = drive->epoch % 2 != 0;
}
