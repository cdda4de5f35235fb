/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/pci/identify.h"

#include <errno.h>
#include <nvme/ioctl.h>
#include <nvme/util.h>
#include <string.h>

/* Fills NVME_IDENTIFY_DATA_SIZE bytes, with zeros on failure. Returns as an admin command does. */
static int identify(struct drive *drive, enum nvme_identify_cns structure, uint32_t nsid,
		    void *data, struct error *error)
{
	struct nvme_sqe command = {
		.opcode = nvme_admin_identify,
		.nsid = nsid,
		.prp = {pci_controller_iova(&drive->pci, drive->memory->admin.identify)},
		.cdw10 = structure,
	};
	int result = drive_admin(drive, command, 0, NULL, error);

	if (result == 0)
		memcpy(data, drive->memory->admin.identify, NVME_IDENTIFY_DATA_SIZE);
	else
		memset(data, 0, NVME_IDENTIFY_DATA_SIZE);
	return result;
}

void drive_copy_text(char *text, const char *field, size_t size)
{
	size = strnlen(field, size);
	while (size && field[size - 1] == ' ')
		size--;
	for (; size && *field == ' '; size--)
		field++;
	for (size_t i = 0; i < size; i++)
		text[i] = (char)(field[i] >= ' ' && field[i] <= '~' ? field[i] : '?');
	text[size] = '\0';
}

int drive_identify_controller(struct drive *drive, struct nvme_id_ctrl *controller,
			      struct error *error)
{
	struct drive_summary *summary = &drive->health.summary;
	int result = identify(drive, NVME_IDENTIFY_CNS_CTRL, 0, controller, error);

	if (result != 0)
		return result;
	drive->can_sanitize = controller->sanicap & DRIVE_SANITIZE_ACTIONS;
	pthread_mutex_lock(&drive->health.lock);
	drive_copy_text(summary->model, controller->mn, sizeof(controller->mn));
	drive_copy_text(summary->serial, controller->sn, sizeof(controller->sn));
	drive_copy_text(summary->firmware, controller->fr, sizeof(controller->fr));
	summary->cntlid = controller->cntlid;
	pthread_mutex_unlock(&drive->health.lock);
	return 0;
}

/* Identify gives sizes as powers of two of the page size, and 0 for no limit. */
static uint32_t limit_in_bytes(uint8_t shift, uint32_t most)
{
	return shift && shift < 32 ? MIN(PCI_PAGE_SIZE << shift, most) : most;
}

int drive_read_limits(struct drive *drive, const struct nvme_id_ctrl *controller,
		      struct error *error)
{
	struct nvme_id_ctrl_nvm nvm = {0};

	if (pci_controller_can_identify(&drive->pci, NVME_IDENTIFY_CNS_CSI_CTRL) &&
	    identify(drive, NVME_IDENTIFY_CNS_CSI_CTRL, 0, &nvm, error) < 0)
		return error->code;
	drive->pci.quirks |= pci_quirks_of_model(controller);
	drive->max_transfer =
		limit_in_bytes(controller->mdts, pci_controller_max_transfer(&drive->pci));
	/* MDTS is not meant to bound Write Zeroes, but some drives apply it. */
	if ((controller->oncs & NVME_CTRL_ONCS_WRITE_ZEROES) &&
	    !(drive->pci.quirks & PCI_QUIRK_NO_WRITE_ZEROES))
		drive->max_write_zeroes = limit_in_bytes(nvm.wzsl ?: controller->mdts, 32 * MIB);
	if (controller->oncs & NVME_CTRL_ONCS_DSM)
		drive->max_deallocate = MIN(nvm.dmrsl ?: UINT32_MAX, nvm.dmsl ?: UINT32_MAX);
	return 0;
}

int drive_follow_firmware(struct drive *drive, struct error *error)
{
	struct nvme_id_ctrl controller;

	if (drive_identify_controller(drive, &controller, error) != 0)
		return error->code;

	uint32_t limit = limit_in_bytes(controller.mdts, drive->max_transfer);

	if (limit == drive->max_transfer)
		return 0;
	/* A command that has been built keeps its size, and a physical block must stay whole. */
	if (!drive->is_drained || limit < drive->largest_block)
		return error_set(error, -ESTALE,
				 "the drive's largest transfer has shrunk, as with new firmware");
	drive->max_transfer = limit;
	drive->max_write_zeroes = MIN(drive->max_write_zeroes, limit);
	return 0;
}

static void parse_descriptors(struct namespace_info *info, const uint8_t *list)
{
	for (size_t at = 0; at + sizeof(struct nvme_ns_id_desc) < NVME_IDENTIFY_DATA_SIZE;) {
		struct nvme_ns_id_desc header;

		memcpy(&header, list + at, sizeof(header));
		at += sizeof(header);
		if (!header.nidl || at + header.nidl > NVME_IDENTIFY_DATA_SIZE)
			return;
		if (header.nidt == NVME_NIDT_UUID && header.nidl == NVME_NIDT_UUID_LEN)
			memcpy(info->uuid, list + at, header.nidl);
		else if (header.nidt == NVME_NIDT_NGUID && header.nidl == NVME_NIDT_NGUID_LEN)
			memcpy(info->data.nguid, list + at, header.nidl);
		else if (header.nidt == NVME_NIDT_EUI64 && header.nidl == NVME_NIDT_EUI64_LEN)
			memcpy(info->data.eui64, list + at, header.nidl);
		else if (header.nidt == NVME_NIDT_CSI)
			info->command_set = list[at];
		at += header.nidl;
	}
}

int drive_read_namespace(struct drive *drive, struct namespace_info *info, struct error *error)
{
	uint8_t descriptors[NVME_IDENTIFY_DATA_SIZE];

	int status = identify(drive, NVME_IDENTIFY_CNS_NS, info->nsid, &info->data, error);

	if (status < 0)
		return error->code;
	info->is_refused =
		status && (status & NVME_STATUS(NVME_SCT_MASK, NVME_SC_MASK)) != NVME_SC_INVALID_NS;
	nvme_id_ns_flbas_to_lbaf_inuse(info->data.flbas, &info->format_index);
	info->format = info->data.lbaf[info->format_index % ARRAY_SIZE(info->data.lbaf)];
	if (!info->data.nsze ||
	    !pci_controller_can_identify(&drive->pci, NVME_IDENTIFY_CNS_NS_DESC_LIST))
		return 0;
	if (identify(drive, NVME_IDENTIFY_CNS_NS_DESC_LIST, info->nsid, descriptors, error) < 0)
		return error->code;
	parse_descriptors(info, descriptors);
	return 0;
}

const char *drive_why_unusable(const struct drive *drive, const struct namespace_info *info)
{
	uint8_t shift = info->format.ds;

	if (info->command_set != NVME_CSI_NVM)
		return "it is not a plain block namespace";
	if (info->format.ms)
		return "its format has metadata (`nvme format` can change that, and erases it)";
	if (!drive_can_serve_blocks(shift, drive->max_transfer) ||
	    (drive->max_write_zeroes && 1U << shift > drive->max_write_zeroes))
		return "its block size is not supported";
	return NULL;
}

int drive_list_namespaces(struct drive *drive, const struct nvme_id_ctrl *controller,
			  struct nvme_ns_list *list, struct error *error)
{
	if (pci_controller_can_identify(&drive->pci, NVME_IDENTIFY_CNS_NS_ACTIVE_LIST))
		return identify(drive, NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, 0, list, error);
	for (uint32_t i = 0; i < ARRAY_SIZE(list->ns); i++)
		list->ns[i] = i < controller->nn ? i + 1 : 0;
	return 0;
}
