/* SPDX-License-Identifier: BSD-3-Clause */
/* Turns a bdev_io into NVMe commands that respect the drive's limits. */
#include "nvme/bdev/pci/drive.h"

#define MAX_COMMAND_BLOCKS 65536
#define CONTROL_SHIFT 16 /* of libnvme's NVME_IO_ flags within dword 12 */

uint32_t drive_command_blocks(const struct drive *drive, const struct bdev_io *io)
{
	uint64_t left = io->block_count - io->progress;
	uint32_t limit = drive->max_transfer;
	uint32_t boundary = container_of(io->bdev, struct drive_namespace, bdev)->boundary;

	if (io->operation == BDEV_FLUSH)
		return 0;
	if (io->operation == BDEV_DEALLOCATE)
		return MIN(left, drive->max_deallocate);
	if (io->operation == BDEV_WRITE_ZEROES && drive->max_write_zeroes)
		limit = drive->max_write_zeroes;
	else if (boundary)
		left = MIN(left, boundary - ((io->first_block + io->progress) & (boundary - 1)));
	limit >>= __builtin_ctz(io->bdev->block_size);
	return MIN(left, MIN(limit, MAX_COMMAND_BLOCKS));
}

static void build_block_command(const struct drive *drive, const struct drive_slot *slot,
				union pci_command_data *data, struct nvme_sqe *sqe)
{
	const struct bdev_io *io = slot->io;
	uint64_t first_block = io->first_block + slot->block_offset;
	size_t size = (size_t)slot->block_count * io->bdev->block_size;
	uint32_t control = io->force_unit_access ? NVME_IO_FUA : 0;

	if (io->operation != BDEV_WRITE_ZEROES) {
		uint64_t offset = (uintptr_t)io->buffer - (uintptr_t)drive->set->dma_base +
				  slot->block_offset * io->bdev->block_size;

		sqe->opcode = io->operation == BDEV_READ ? nvme_cmd_read : nvme_cmd_write;
		pci_set_prps(&drive->pci, sqe, data, drive->pci.device->region_iova + offset,
			     PCI_PAGE_SIZE, size);
	} else if (drive->max_write_zeroes) {
		sqe->opcode = nvme_cmd_write_zeroes;
		if (io->may_deallocate &&
		    container_of(io->bdev, struct drive_namespace, bdev)->zeroes_can_deallocate)
			control |= NVME_IO_DEAC;
	} else {
		sqe->opcode = nvme_cmd_write;
		pci_set_prps(&drive->pci, sqe, data,
			     pci_controller_iova(&drive->pci, drive->memory->zeros), 0, size);
	}
	sqe->cdw10 = (uint32_t)first_block;
	sqe->cdw11 = first_block >> 32;
	sqe->cdw12 = control << CONTROL_SHIFT | (slot->block_count - 1);
}

void drive_command_build(const struct drive *drive, const struct drive_slot *slot,
			 union pci_command_data *data, struct nvme_sqe *sqe)
{
	const struct bdev_io *io = slot->io;

	*sqe = (struct nvme_sqe){.cid = slot->cid, .nsid = io->bdev->drive_nsid};
	if (io->operation == BDEV_FLUSH) {
		sqe->opcode = nvme_cmd_flush;
	} else if (io->operation == BDEV_DEALLOCATE) {
		data->range = (struct nvme_dsm_range){
			.nlb = slot->block_count,
			.slba = io->first_block + slot->block_offset,
		};
		sqe->opcode = nvme_cmd_dsm;
		sqe->prp[0] = pci_controller_iova(&drive->pci, data);
		sqe->cdw11 = NVME_DSMGMT_AD;
	} else {
		build_block_command(drive, slot, data, sqe);
	}
}
