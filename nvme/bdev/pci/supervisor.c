/* SPDX-License-Identifier: BSD-3-Clause */
/* The thread that aborts overdue commands, resets the drive and reads its health. See drive.h. */
#include "nvme/bdev/pci/identify.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#define DRAIN_TIMEOUT (5 * SECOND)

static bool reset_is_wanted(const struct drive *drive)
{
	return drive->broken_epoch == drive->epoch;
}

/* An Abort that hangs must not hold up the reset that follows it, nor our exit. */
static bool cancels_admin(const struct pci_controller *controller)
{
	const struct drive *drive = container_of(controller, struct drive, pci);

	return drive->closing || reset_is_wanted(drive) || drive_has_stopped_waiting(drive);
}

static int request_queues(struct drive *drive, struct error *error)
{
	struct nvme_sqe command = {
		.opcode = nvme_admin_set_features,
		.cdw10 = NVME_FEAT_FID_NUM_QUEUES,
		.cdw11 = (drive->queue_count - 1) << 16 | (drive->queue_count - 1),
	};
	uint32_t granted = 0;

	if (pci_controller_admin(&drive->pci, command, &granted, error) != 0)
		return error->code;

	unsigned available = MIN(MIN(granted >> 16, granted & 0xffff) + 1,
				 pci_controller_max_queues(&drive->pci));

	if (available < drive->queue_count)
		return error_set(
			error, -ENOSPC,
			"the drive has %u I/O queue%s, and each of the %u workers needs its "
			"own; name fewer in --cores",
			available, available == 1 ? "" : "s", drive->queue_count);
	return 0;
}

int drive_start(struct drive *drive, struct error *error)
{
	drive->created_queues = 0;
	if (pci_controller_enable(&drive->pci, error) < 0 || request_queues(drive, error) < 0)
		return error->code;
	for (; drive->created_queues < drive->queue_count; drive->created_queues++) {
		if (pci_controller_create_queue_pair(
			    &drive->pci, &drive->queues[drive->created_queues].rings, error) < 0)
			return error->code;
	}
	return 0;
}

static void send_aborts(struct drive *drive, struct drive_queue *queue)
{
	for (unsigned i = 0; i < PCI_QUEUE_ENTRIES; i++) {
		uint32_t request = atomic_exchange(&queue->abort_requests[i], 0);
		struct nvme_sqe command = {
			.opcode = nvme_admin_abort_cmd,
			.cdw10 = request << 16 | queue->rings.id,
		};
		struct error error;

		if (!request || reset_is_wanted(drive) || drive->closing)
			continue;
		log_warning("%s: a command on queue %u timed out; aborting it",
			    drive->pci.device->address, queue->rings.id);
		if (pci_controller_admin(&drive->pci, command, NULL, &error) < 0)
			drive->broken_epoch = drive->epoch;
	}
}

static const char *reason_for_reset(const struct drive *drive)
{
	uint32_t status = pci_controller_read(&drive->pci, NVME_REG_CSTS);

	if (NVME_CSTS_CFS(status))
		return "fatal controller status";
	return NVME_CSTS_RDY(status) ? "commands are stuck" : "it is no longer ready";
}

static bool is_in_use(const struct drive *drive)
{
	for (unsigned i = 0; i < drive->queue_count; i++) {
		if (drive->queues[i].is_in_use)
			return true;
	}
	return false;
}

static void stop_workers(struct drive *drive, uint64_t drain_timeout)
{
	uint64_t deadline = clock_now() + drain_timeout;

	drive->draining_epoch = drain_timeout ? drive->epoch + 1 : 0;
	drive->epoch++;
	while (clock_now() < deadline && is_in_use(drive))
		pci_pause();
	drive->draining_epoch = 0;
	while (is_in_use(drive) && !drive->closing)
		pci_pause();
	drive->is_drained = !drive->closing;
	for (unsigned i = 0; i < drive->queue_count && drive->is_drained; i++)
		drive->is_drained = drive_queue_is_empty(&drive->queues[i]);
}

void drive_pause(struct drive *drive)
{
	stop_workers(drive, DRAIN_TIMEOUT);
}

static int give_up(struct drive *drive, struct error *error)
{
	const struct error cause = *error;

	if (drive->closing)
		return error->code;
	drive->pci.device->ops->stop_dma(drive->pci.device);
	drive->epoch = DRIVE_EPOCH_DEAD;
	bdev_set_report_reach(drive->set, drive->pci.device->address);
	error_set(error, cause.code,
		  "%.600s; its I/O fails until it is detached and attached again", cause.text);
	log_error("%s: %s", drive->pci.device->address, error->text);
	return error->code;
}

int drive_restart(struct drive *drive, struct error *error)
{
	drive->broken_epoch = DRIVE_EPOCH_DEAD;
	if (drive_start(drive, error) < 0 || drive_follow_firmware(drive, error) < 0)
		return give_up(drive, error);
	drive->epoch++;
	return 0;
}

int drive_resume(struct drive *drive, bool *was_reset, struct error *error)
{
	*was_reset = reset_is_wanted(drive) || !pci_controller_is_running(&drive->pci) ||
		     drive_follow_firmware(drive, error) < 0;
	if (*was_reset)
		return drive_restart(drive, error);
	drive->epoch--;
	return 0;
}

static void recover(struct drive *drive)
{
	const char *address = drive->pci.device->address;
	struct error error;

	if (!pci_controller_is_gone(&drive->pci))
		log_warning("%s: %s; resetting the drive", address, reason_for_reset(drive));
	stop_workers(drive, 0);
	if (drive_restart(drive, &error) == 0)
		log_info("%s: the drive works again", address);
}

int drive_lock(struct drive *drive, struct error *error)
{
	pthread_mutex_lock(&drive->admin_lock);
	if (drive->epoch != DRIVE_EPOCH_DEAD &&
	    (reset_is_wanted(drive) || !pci_controller_is_running(&drive->pci)))
		recover(drive);
	if (drive->epoch != DRIVE_EPOCH_DEAD)
		return 0;
	return drive_unlock(drive,
			    error_set(error, -EIO,
				      "the drive has failed or gone, as the log says; detach "
				      "it and attach it again"));
}

int drive_unlock(struct drive *drive, int result)
{
	pthread_mutex_unlock(&drive->admin_lock);
	return result;
}

static void wait_for_work(struct drive *drive)
{
	uint64_t due_at = drive->health.due_at;
	struct timespec deadline = {(time_t)(due_at / SECOND), (long)(due_at % SECOND)};

	pthread_mutex_unlock(&drive->admin_lock);
	sem_clockwait(&drive->wakeup, CLOCK_MONOTONIC, &deadline);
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
		if (drive->epoch == DRIVE_EPOCH_DEAD) /* it was being serviced */
			break;
		for (unsigned i = 0; i < drive->queue_count; i++)
			send_aborts(drive, &drive->queues[i]);
		refresh_health(drive);
		if (drive->closing)
			break;
		if (reset_is_wanted(drive))
			recover(drive);
	}
	pthread_mutex_unlock(&drive->admin_lock);
	return NULL;
}

void drive_supervisor_init(struct drive *drive)
{
	drive->pci.cancels_admin = cancels_admin;
	drive->broken_epoch = DRIVE_EPOCH_DEAD;
	pthread_mutex_init(&drive->admin_lock, NULL);
	sem_init(&drive->wakeup, 0, 0);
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
	sem_post(&drive->wakeup);
	pthread_join(drive->supervisor, NULL);
	/* The shutdown's admin commands are worth waiting for, unless the drive is stuck. */
	drive->closing = drive->epoch % 2 != 0;
	drive->stops_waiting_at = 0;
}
