/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Admin commands that an operator has built. Only those that are known to be harmless pass. A drive
 * takes the length of a transfer from the command, and from that whether PRP2 is a page or a list.
 * So the pointers are made for the command's own length, and never for the caller's.
 */
#include "nvme/bdev/pci/drive.h"

#include <errno.h>
#include <inttypes.h>
#include <nvme/ioctl.h>
#include <string.h>

#define SELF_TEST_CODE_MASK 0xf
#define SELF_TEST_ABORT 0xf

static bool is_harmless_feature(uint8_t feature)
{
	return feature == NVME_FEAT_FID_POWER_MGMT || feature == NVME_FEAT_FID_TEMP_THRESH ||
	       feature == NVME_FEAT_FID_VOLATILE_WC || feature == NVME_FEAT_FID_TIMESTAMP ||
	       feature == NVME_FEAT_FID_HCTM;
}

static bool is_standard_self_test(uint8_t code)
{
	return code == NVME_ST_CODE_SHORT || code == NVME_ST_CODE_EXTENDED ||
	       code == SELF_TEST_ABORT;
}

/* The bytes that the command says it transfers. */
static uint64_t stated_size(const struct nvme_sqe *command)
{
	switch (command->opcode) {
	case nvme_admin_get_log_page:
		return ((uint64_t)(command->cdw11 << 16 | command->cdw10 >> 16) + 1) *
		       sizeof(uint32_t);
	case nvme_admin_identify:
		return NVME_IDENTIFY_DATA_SIZE;
	case nvme_admin_set_features:
		return (uint8_t)command->cdw10 == NVME_FEAT_FID_TIMESTAMP
			       ? sizeof(struct nvme_timestamp)
			       : 0;
	default:
		return 0;
	}
}

static int check_opcode(const struct nvme_sqe *command, struct error *error)
{
	switch (command->opcode) {
	case nvme_admin_get_log_page:
	case nvme_admin_identify:
	case nvme_admin_get_features:
		return 0;
	case nvme_admin_set_features:
		if (is_harmless_feature(command->cdw10))
			return 0;
		return error_set(error, -EPERM,
				 "feature %#x may disturb the driver or the data; only power "
				 "management, the temperature threshold, the write cache, the "
				 "timestamp and thermal management can be set",
				 (uint8_t)command->cdw10);
	case nvme_admin_dev_self_test:
		if (is_standard_self_test(command->cdw10 & SELF_TEST_CODE_MASK))
			return 0;
		return error_set(error, -EPERM,
				 "self-test %#x may do anything; use 1 (short), 2 (extended) or "
				 "0xf (abort)",
				 command->cdw10 & SELF_TEST_CODE_MASK);
	case nvme_admin_fw_download:
	case nvme_admin_fw_commit:
		return error_set(error, -EPERM,
				 "new firmware needs the drive's I/O paused; use `nvmfxd drive "
				 "firmware` or bdev_nvme_apply_firmware");
	default:
		return error_set(error, -EPERM,
				 "admin command %#x may disturb the driver or the data; give the "
				 "drive to the kernel with `nvmfxd unbind`, and use nvme-cli",
				 command->opcode);
	}
}

int drive_check_raw_command(const struct drive_raw_command *raw, struct error *error)
{
	if (check_opcode(&raw->command, error) < 0)
		return error->code;
	if (raw->size > DRIVE_MAX_DATA)
		return error_set(error, -EINVAL, "the data may have at most %zu bytes",
				 (size_t)DRIVE_MAX_DATA);
	if (stated_size(&raw->command) > raw->size)
		return error_set(error, -EINVAL,
				 "the command transfers %" PRIu64 " bytes, but its data has %zu",
				 stated_size(&raw->command), raw->size);
	return 0;
}

static int send_checked(struct drive *drive, struct drive_raw_command *raw, struct error *error)
{
	struct nvme_sqe command = raw->command;
	size_t size = stated_size(&command);

	if (size > drive->max_transfer)
		return error_set(error, -EINVAL,
				 "the drive transfers at most %u bytes at once; read the log in "
				 "parts, with an offset",
				 drive->max_transfer);
	command.flags = 0;
	command.metadata = command.prp[0] = command.prp[1] = 0;
	/* A feature states no length, and has at most a page. */
	drive_point_at_data(drive, &command, MAX(size, PCI_PAGE_SIZE));
	memset(drive->memory->data, 0, MAX(raw->size, PCI_PAGE_SIZE));
	if (size && nvme_sqe_direction(&command) == NVME_DIRECTION_TO_CONTROLLER)
		memcpy(drive->memory->data, raw->data, size);
	if (drive_admin(drive, command, raw->timeout, &raw->completion, error) < 0)
		return error->code;
	if (raw->size && nvme_sqe_direction(&command) == NVME_DIRECTION_TO_HOST)
		memcpy(raw->data, drive->memory->data, raw->size);
	return 0;
}

int drive_send_raw_command(struct drive *drive, struct drive_raw_command *raw, struct error *error)
{
	if (drive_check_raw_command(raw, error) < 0 || drive_lock(drive, error) < 0)
		return error->code;
	return drive_unlock(drive, send_checked(drive, raw, error));
}
