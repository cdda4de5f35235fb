/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Updates a drive's firmware. I/O goes on while the image is downloaded and stored, and is paused
 * only for the activation. Of the resets that a drive may ask for, only a controller reset is done:
 * the others take its link down, and perhaps its other functions with it.
 */
#include "nvme/bdev/pci/identify.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <nvme/ioctl.h>
#include <string.h>

#define GRANULARITY_UNIT (4 * KIB)
#define ANY_GRANULARITY 0xff
#define MTFA_UNIT (100 * MILLISECOND)
#define COMMIT_TIMEOUT (120 * SECOND)
#define ACTION_SHIFT 3
#define COMMAND_STATUS(code) NVME_STATUS(NVME_SCT_CMD_SPECIFIC, code)

/* Some drives take no larger piece than their granularity. */
static size_t piece_size(const struct nvme_id_ctrl *controller)
{
	return controller->fwug && controller->fwug != ANY_GRANULARITY
		       ? controller->fwug * GRANULARITY_UNIT
		       : GRANULARITY_UNIT;
}

static int check_slot(const struct nvme_id_ctrl *controller,
		      const struct drive_firmware_update *update, struct error *error)
{
	unsigned count = drive_firmware_slot_count(controller);

	if (update->slot > count)
		return error_set(error, -EINVAL, "the drive has %u firmware slot%s, so no slot %u",
				 count, count == 1 ? "" : "s", update->slot);
	if (update->image && update->slot == 1 && (controller->frmw & NVME_CTRL_FRMW_1ST_RO))
		return error_set(error, -EROFS, "firmware slot 1 is read-only; choose another");
	if (!update->image && (!update->slot || update->activation == DRIVE_ACTIVATE_NEVER))
		return error_set(error, -EINVAL, "give an image, or a slot to activate");
	return 0;
}

static int check(const struct drive *drive, const struct nvme_id_ctrl *controller,
		 const struct drive_firmware_update *update, struct error *error)
{
	if (!(controller->oacs & NVME_CTRL_OACS_FW))
		return error_set(error, -ENOTSUP, "the drive has no commands for firmware updates");
	if (update->activation == DRIVE_ACTIVATE_IMMEDIATELY &&
	    !(controller->frmw & NVME_CTRL_FRMW_FW_ACT_NO_RESET))
		return error_set(error, -ENOTSUP,
				 "the drive cannot activate firmware without a reset; activate it "
				 "by reset");
	if (update->image && (!update->size || update->size % sizeof(uint32_t)))
		return error_set(error, -EINVAL,
				 "the image has %zu bytes, and firmware has a multiple of 4; check "
				 "that it is whole, and unpacked",
				 update->size);
	if (update->image && piece_size(controller) > drive->max_transfer)
		return error_set(error, -ENOTSUP,
				 "the drive wants firmware in pieces of %zu bytes, and a transfer "
				 "has at most %u; use `nvmfxd unbind` and nvme-cli",
				 piece_size(controller), drive->max_transfer);
	return check_slot(controller, update, error);
}

static int download(struct drive *drive, const struct nvme_id_ctrl *controller,
		    const struct drive_firmware_update *update, struct error *error)
{
	for (size_t offset = 0; update->image && offset < update->size;
	     offset += piece_size(controller)) {
		size_t size = MIN(piece_size(controller), update->size - offset);
		struct nvme_sqe command = {
			.opcode = nvme_admin_fw_download,
			.cdw10 = size / sizeof(uint32_t) - 1,
			.cdw11 = offset / sizeof(uint32_t),
		};

		memcpy(drive->memory->data, (const uint8_t *)update->image + offset, size);
		drive_point_at_data(drive, &command, size);
		if (drive_admin(drive, command, 0, NULL, error) != 0)
			return error_prefix(error,
					    "the download ended at byte %zu, so the "
					    "firmware is as before",
					    offset);
	}
	return 0;
}

/* Returns as drive_admin() does, but without a status's flags. */
static int commit(struct drive *drive, const struct nvme_id_ctrl *controller, unsigned slot,
		  enum nvme_fw_commit_ca action, struct error *error)
{
	struct nvme_sqe command = {.opcode = nvme_admin_fw_commit,
				   .cdw10 = action << ACTION_SHIFT | slot};
	int result = drive_admin(drive, command, COMMIT_TIMEOUT + controller->mtfa * MTFA_UNIT,
				 NULL, error);

	return result < 0 ? result : result & NVME_STATUS(NVME_SCT_MASK, NVME_SC_MASK);
}

/* The reset that this status of a commit asks for, or NULL. With each, the image is stored. */
static const char *reset_asked_by(int status)
{
	switch (status) {
	case COMMAND_STATUS(NVME_SC_FW_NEEDS_RESET):
		return "controller reset";
	case COMMAND_STATUS(NVME_SC_FW_NEEDS_CONV_RESET):
		return "conventional reset";
	case COMMAND_STATUS(NVME_SC_FW_NEEDS_SUBSYS_RESET):
		return "NVM subsystem reset";
	default:
		return NULL;
	}
}

static int store_and_perhaps_reset(struct drive *drive, const struct nvme_id_ctrl *controller,
				   struct drive_firmware_update *update, struct error *error)
{
	enum nvme_fw_commit_ca action = update->image ? NVME_FW_COMMIT_CA_REPLACE_AND_ACTIVATE
						      : NVME_FW_COMMIT_CA_SET_ACTIVE;

	if (update->activation == DRIVE_ACTIVATE_NEVER)
		action = NVME_FW_COMMIT_CA_REPLACE;
	if (download(drive, controller, update, error) < 0)
		return error->code;

	int status = commit(drive, controller, update->slot, action, error);

	if (status == 0 && action != NVME_FW_COMMIT_CA_REPLACE)
		status = COMMAND_STATUS(NVME_SC_FW_NEEDS_RESET);
	if (status != 0 && !reset_asked_by(status))
		return error->code;
	if (status != COMMAND_STATUS(NVME_SC_FW_NEEDS_RESET) ||
	    update->activation == DRIVE_ACTIVATE_AT_NEXT_RESET ||
	    update->activation == DRIVE_ACTIVATE_NEVER) {
		update->awaits = reset_asked_by(status);
		return 0;
	}
	update->was_reset = true;
	drive_pause(drive);
	return drive_restart(drive, error);
}

/* Returns false if the drive is still at it after the longest time that it gave. */
static bool wait_for_activation(const struct drive *drive, const struct nvme_id_ctrl *controller)
{
	uint64_t deadline =
		clock_now() + (controller->mtfa ? controller->mtfa * MTFA_UNIT : PCI_ADMIN_TIMEOUT);

	for (;; pci_pause()) {
		bool is_late = clock_now() > deadline || !pci_controller_is_running(&drive->pci);

		if (!NVME_CSTS_PP(pci_controller_read(&drive->pci, NVME_REG_CSTS)))
			return true;
		if (is_late)
			return false;
	}
}

static int activate_immediately(struct drive *drive, const struct nvme_id_ctrl *controller,
				struct drive_firmware_update *update, struct error *error)
{
	if (download(drive, controller, update, error) < 0)
		return error->code;
	drive_pause(drive);

	struct error refusal;
	int status = commit(drive, controller, update->slot,
			    NVME_FW_COMMIT_CA_REPLACE_AND_ACTIVATE_IMMEDIATE, &refusal);
	bool needs_reset = status == COMMAND_STATUS(NVME_SC_FW_NEEDS_RESET);

	if (needs_reset || (status >= 0 && !wait_for_activation(drive, controller)))
		drive->broken_epoch = drive->epoch;
	if (drive_resume(drive, &update->was_reset, error) < 0)
		return error->code;
	/* It would take the drive longer than it has promised, so it wants another commit. */
	if (status == COMMAND_STATUS(NVME_SC_FW_NEEDS_MAX_TIME))
		return store_and_perhaps_reset(drive, controller, update, error);
	if (status != 0 && !reset_asked_by(status)) {
		*error = refusal;
		return error->code;
	}
	update->awaits = needs_reset ? NULL : reset_asked_by(status);
	return 0;
}

static int update_firmware(struct drive *drive, struct drive_firmware_update *update,
			   struct error *error)
{
	struct nvme_id_ctrl controller;

	if (drive_identify_controller(drive, &controller, error) != 0 ||
	    check(drive, &controller, update, error) < 0)
		return error->code;
	if (update->activation == DRIVE_ACTIVATE_IMMEDIATELY)
		return activate_immediately(drive, &controller, update, error);
	return store_and_perhaps_reset(drive, &controller, update, error);
}

int drive_update_firmware(struct drive *drive, struct drive_firmware_update *update,
			  struct error *error)
{
	update->was_reset = false;
	update->awaits = NULL;
	if (drive_lock(drive, error) < 0)
		return error->code;

	int result = update_firmware(drive, update, error);

	if (result == 0)
		log_info("%s: firmware has been committed; the drive runs %s",
			 drive->pci.device->address, drive->health.summary.firmware);
	return drive_unlock(drive, result);
}
