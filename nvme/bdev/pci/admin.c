/* SPDX-License-Identifier: BSD-3-Clause */
/* Admin commands to a drive that is running, and the memory for their data. */
#include "nvme/bdev/pci/drive.h"

#include <nvme/ioctl.h>
#include <string.h>

int drive_admin(struct drive *drive, struct nvme_sqe command, uint64_t timeout,
		struct nvme_cqe *completion, struct error *error)
{
	struct nvme_cqe unwanted;
	int result =
		pci_controller_admin_within(&drive->pci, command, MAX(timeout, PCI_ADMIN_TIMEOUT),
					    completion ?: &unwanted, error);

	/* Only a reset keeps an unanswered command from writing over the data of the next. */
	if (result < 0 && !drive->closing) {
		drive->broken_epoch = drive->epoch;
		sem_post(&drive->wakeup);
	}
	return result;
}

void drive_point_at_data(struct drive *drive, struct nvme_sqe *command, size_t size)
{
	pci_set_prps(&drive->pci, command, &drive->memory->data_pages,
		     pci_controller_iova(&drive->pci, drive->memory->data), PCI_PAGE_SIZE, size);
}

int drive_get_log(struct drive *drive, enum nvme_cmd_get_log_lid id, void *log, size_t size,
		  struct error *error)
{
	struct nvme_sqe command = {
		.opcode = nvme_admin_get_log_page,
		.nsid = NVME_NSID_ALL,
		.cdw10 = (size / sizeof(uint32_t) - 1) << 16 | id,
	};

	drive_point_at_data(drive, &command, size);

	int result = drive_admin(drive, command, 0, NULL, error);

	if (result == 0)
		memcpy(log, drive->memory->data, size);
	else
		memset(log, 0, size);
	return result;
}
