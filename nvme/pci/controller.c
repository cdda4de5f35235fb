/* SPDX-License-Identifier: BSD-3-Clause */
/* A drive's registers and admin queue: reset, enable, queue creation and shutdown. */
#include "nvme/pci/driver.h"

#include <errno.h>
#include <nvme/ioctl.h>
#include <nvme/util.h>
#include <string.h>

#define READY_TIMEOUT_UNIT (500 * MILLISECOND)
#define ADMIN_TIMEOUT (30 * SECOND)
#define SHUTDOWN_TIMEOUT (30 * SECOND)
#define PHYSICALLY_CONTIGUOUS 1
#define SQE_SIZE_SHIFT 6
#define CQE_SIZE_SHIFT 4

void drive_pause(void)
{
	nanosleep(&(struct timespec){.tv_nsec = 200 * MICROSECOND}, NULL);
}

static int report_removal(struct error *error)
{
	return error_set(error, -ENODEV,
			 "the drive does not answer, as if removed; check its slot and power");
}

static void write_address(const struct drive *drive, size_t offset, const void *memory)
{
	drive_write(drive, offset, (uint32_t)drive_iova(drive, memory));
	drive_write(drive, offset + 4, drive_iova(drive, memory) >> 32);
}

static uint32_t doorbell_offset(const struct drive *drive, unsigned index)
{
	return DRIVE_DOORBELLS + index * (4U << NVME_CAP_DSTRD(drive->capabilities));
}

int drive_read_capabilities(struct drive *drive, struct error *error)
{
	uint64_t low = drive_read(drive, NVME_REG_CAP), high = drive_read(drive, NVME_REG_CAP + 4);

	drive->capabilities = high << 32 | low;
	drive->version = drive_read(drive, NVME_REG_VS);
	if (drive->capabilities == UINT64_MAX)
		return report_removal(error);
	if (!(NVME_CAP_CSS(drive->capabilities) & NVME_CAP_CSS_NVM) ||
	    NVME_CAP_MPSMIN(drive->capabilities) != 0 || NVME_CAP_MQES(drive->capabilities) == 0)
		return error_set(error, -ENOTSUP,
				 "the drive lacks the NVM command set, 4 KiB pages or I/O queues; "
				 "export its block device instead");
	if (doorbell_offset(drive, 1) + sizeof(uint32_t) > drive->device->register_size)
		return error_set(error, -EIO, "the drive's doorbells lie outside its registers");
	return 0;
}

void drive_rings_rewind(struct drive_rings *rings)
{
	memset(rings->completions, 0, rings->entries * sizeof(*rings->completions));
	rings->tail = rings->head = 0;
	rings->phase = true;
}

void drive_rings_init(const struct drive *drive, struct drive_rings *rings, uint16_t id,
		      struct drive_queue_memory *io_memory)
{
	struct drive_memory *memory = drive->memory;
	unsigned io_entries = MIN(NVME_CAP_MQES(drive->capabilities) + 1, DRIVE_MAX_ENTRIES);

	*rings = (struct drive_rings){
		.submissions = id ? io_memory->submissions : memory->admin_submissions,
		.completions = id ? io_memory->completions : memory->admin_completions,
		.submission_doorbell = doorbell_offset(drive, 2 * id),
		.completion_doorbell = doorbell_offset(drive, 2 * id + 1),
		.id = id,
		.entries = id ? io_entries : DRIVE_ADMIN_ENTRIES,
	};
	drive_rings_rewind(rings);
}

static int wait_for_status(const struct drive *drive, uint32_t mask, uint32_t wanted,
			   uint64_t timeout, const char *action, struct error *error)
{
	for (uint64_t deadline = clock_now() + timeout;; drive_pause()) {
		bool late = clock_now() > deadline;
		uint32_t status = drive_read(drive, NVME_REG_CSTS);

		if (status == UINT32_MAX || drive_is_gone(drive))
			return report_removal(error);
		if ((status & mask) == wanted)
			return 0;
		if (late)
			return error_set(
				error, -ETIMEDOUT,
				"the drive did not %s within %.1f s (CSTS %#x); power-cycle it",
				action, (double)timeout / SECOND, status);
	}
}

static int wait_for_ready(const struct drive *drive, bool ready, struct error *error)
{
	return wait_for_status(drive, NVME_SET(1, CSTS_RDY), NVME_SET(ready, CSTS_RDY),
			       (NVME_CAP_TO(drive->capabilities) + 1) * READY_TIMEOUT_UNIT,
			       ready ? "become ready" : "reset", error);
}

static int disable(const struct drive *drive, struct error *error)
{
	/* Clearing CC.EN while the drive is still becoming ready is undefined. */
	if (NVME_CC_EN(drive_read(drive, NVME_REG_CC)) &&
	    !NVME_CSTS_CFS(drive_read(drive, NVME_REG_CSTS)))
		wait_for_ready(drive, true, error);
	drive_write(drive, NVME_REG_CC, 0);
	return wait_for_ready(drive, false, error);
}

static int enable(struct drive *drive, struct error *error)
{
	uint32_t configuration =
		NVME_SET(SQE_SIZE_SHIFT, CC_IOSQES) | NVME_SET(CQE_SIZE_SHIFT, CC_IOCQES);

	drive_rings_init(drive, &drive->admin, 0, NULL);
	drive_write(drive, NVME_REG_AQA,
		    NVME_SET(DRIVE_ADMIN_ENTRIES - 1, AQA_ASQS) |
			    NVME_SET(DRIVE_ADMIN_ENTRIES - 1, AQA_ACQS));
	write_address(drive, NVME_REG_ASQ, drive->admin.submissions);
	write_address(drive, NVME_REG_ACQ, drive->admin.completions);
	drive_write(drive, NVME_REG_CC, configuration);
	drive_write(drive, NVME_REG_CC, configuration | NVME_SET(1, CC_EN));
	if (wait_for_ready(drive, true, error) < 0)
		return error->code;
	/* The admin queue cannot be created without an interrupt. */
	drive_write(drive, NVME_REG_INTMS, UINT32_MAX);
	return 0;
}

/* An Abort that hangs must not hold up the reset that follows it, nor our exit. */
static bool should_give_up(const struct drive *drive, uint64_t deadline)
{
	return clock_now() > deadline || drive->closing || drive->broken_epoch == drive->epoch ||
	       !drive_is_running(drive);
}

int drive_admin(struct drive *drive, struct nvme_sqe command, uint32_t *result, struct error *error)
{
	uint64_t deadline = clock_now() + ADMIN_TIMEOUT;
	struct nvme_cqe cqe;

	command.cid = drive->admin_cid++ % INT16_MAX;
	*drive_rings_push(&drive->admin) = command;
	drive_rings_submit(drive, &drive->admin);
	for (;; drive_pause()) {
		bool last_look = should_give_up(drive, deadline);

		if (drive_rings_pop(&drive->admin, &cqe)) {
			drive_rings_release(drive, &drive->admin);
			if (cqe.cid == command.cid)
				break;
		}
		if (last_look)
			return error_set(error, -ETIMEDOUT,
					 "the drive did not answer admin command %#x; see `dmesg` "
					 "for IOMMU faults",
					 command.opcode);
	}
	if (result)
		*result = (uint32_t)cqe.result;
	if (nvme_cqe_status(&cqe) != NVME_SC_SUCCESS)
		error_set(error, -EIO, "the drive failed admin command %#x: %s", command.opcode,
			  nvme_status_to_string(nvme_cqe_status(&cqe), false));
	return nvme_cqe_status(&cqe);
}

unsigned drive_queues_with_doorbells(const struct drive *drive)
{
	size_t pair_size = doorbell_offset(drive, 2) - DRIVE_DOORBELLS;

	return (drive->device->register_size - DRIVE_DOORBELLS) / pair_size - 1;
}

static int request_queues(struct drive *drive, struct error *error)
{
	struct nvme_sqe command = {
		.opcode = nvme_admin_set_features,
		.cdw10 = NVME_FEAT_FID_NUM_QUEUES,
		.cdw11 = (drive->queue_count - 1) << 16 | (drive->queue_count - 1),
	};
	uint32_t granted = 0;

	if (drive_admin(drive, command, &granted, error) != 0)
		return error->code;

	unsigned available =
		MIN(MIN(granted >> 16, granted & 0xffff) + 1, drive_queues_with_doorbells(drive));

	if (available < drive->queue_count)
		return error_set(
			error, -ENOSPC,
			"the drive has %u I/O queue%s, and each of the %u workers needs its "
			"own; name fewer in --cores",
			available, available == 1 ? "" : "s", drive->queue_count);
	return 0;
}

int drive_create_queue_pair(struct drive *drive, const struct drive_rings *rings,
			    struct error *error)
{
	struct nvme_sqe completion_queue = {
		.opcode = nvme_admin_create_cq,
		.prp = {drive_iova(drive, rings->completions)},
		.cdw10 = (rings->entries - 1U) << 16 | rings->id,
		.cdw11 = PHYSICALLY_CONTIGUOUS,
	};
	struct nvme_sqe submission_queue = {
		.opcode = nvme_admin_create_sq,
		.prp = {drive_iova(drive, rings->submissions)},
		.cdw10 = completion_queue.cdw10,
		.cdw11 = (uint32_t)rings->id << 16 | PHYSICALLY_CONTIGUOUS,
	};

	if (drive_admin(drive, completion_queue, NULL, error) != 0 ||
	    drive_admin(drive, submission_queue, NULL, error) != 0)
		return error->code;
	return 0;
}

int drive_enable(struct drive *drive, struct error *error)
{
	return disable(drive, error) < 0 ? error->code : enable(drive, error);
}

int drive_start(struct drive *drive, struct error *error)
{
	drive->created_queues = 0;
	if (drive_enable(drive, error) < 0 || request_queues(drive, error) < 0)
		return error->code;
	for (; drive->created_queues < drive->queue_count; drive->created_queues++) {
		if (drive_create_queue_pair(drive, &drive->queues[drive->created_queues].rings,
					    error) < 0)
			return error->code;
	}
	return 0;
}

int drive_delete_queue_pair(struct drive *drive, uint16_t id, struct error *error)
{
	struct nvme_sqe submission_queue = {.opcode = nvme_admin_delete_sq, .cdw10 = id};
	struct nvme_sqe completion_queue = {.opcode = nvme_admin_delete_cq, .cdw10 = id};

	if (drive_admin(drive, submission_queue, NULL, error) != 0 ||
	    drive_admin(drive, completion_queue, NULL, error) != 0)
		return error->code;
	return 0;
}

/* The notification makes the drive write out its cache. */
int drive_shut_down(struct drive *drive, struct error *error)
{
	if (!drive_is_running(drive))
		return 0;
	for (uint32_t id = 1; id <= drive->created_queues; id++) {
		if (drive_delete_queue_pair(drive, id, error) < 0)
			break;
	}
	drive_write(drive, NVME_REG_CC,
		    drive_read(drive, NVME_REG_CC) | NVME_SET(NVME_CC_SHN_NORMAL, CC_SHN));
	return wait_for_status(drive, NVME_SET(NVME_CSTS_SHST_MASK, CSTS_SHST),
			       NVME_SET(NVME_CSTS_SHST_CMPLT, CSTS_SHST), SHUTDOWN_TIMEOUT,
			       "shut down", error);
}
