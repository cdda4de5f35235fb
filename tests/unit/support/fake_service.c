/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/fake_drive.h"

#include <nvme/ioctl.h>
#include <string.h>

#define COMMAND_STATUS(code) NVME_STATUS(NVME_SCT_CMD_SPECIFIC, code)
#define SANITIZING 2
#define ERROR_ENTRIES 4
#define VENDOR_LOG 0xc0

void fake_service_init(struct fake_drive *fake)
{
	fake->service.slots.afi = 1;
	memcpy(fake->service.slots.frs[0], "1.0     ", sizeof(fake->service.revision));
	memcpy(fake->service.revision, "1.0     ", sizeof(fake->service.revision));
}

void fake_service_identify(struct fake_drive *fake, struct nvme_id_ctrl *controller)
{
	const struct fake_abilities *abilities = &fake->shape.abilities;

	controller->oacs = abilities->oacs;
	controller->mtfa = abilities->mtfa;
	controller->frmw = abilities->frmw;
	controller->fwug = abilities->fwug;
	controller->fna = abilities->fna;
	controller->sanicap = abilities->sanicap;
	controller->elpe = ERROR_ENTRIES - 1;
	memcpy(controller->fr, fake->service.revision, sizeof(controller->fr));
}

static nvme_status_t download(struct fake_drive *fake, const struct nvme_sqe *sqe)
{
	struct fake_service *service = &fake->service;
	size_t size = (sqe->cdw10 + 1UL) * 4, offset = sqe->cdw11 * 4UL;
	uint8_t fwug = fake->shape.abilities.fwug;

	fake_require(fake, fake->shape.abilities.oacs & NVME_CTRL_OACS_FW);
	/* So only the last piece can be short. */
	fake_require(fake, !fwug || fwug == 0xff || offset % (fwug * 4 * KIB) == 0);
	fake_require(fake, !fake->shape.mdts || size <= 4 * KIB << fake->shape.mdts);
	fake_require(fake, offset == 0 || offset == service->image_size);
	if (offset + size > FAKE_MAX_IMAGE)
		return NVME_SC_INVALID_FIELD;
	fake_drive_transfer(fake, sqe, service->image + offset, size);
	service->image_size = offset + size;
	service->has_image = true;
	return 0;
}

static void activate(struct fake_drive *fake, unsigned slot)
{
	struct fake_service *service = &fake->service;

	service->slots.afi = slot;
	memcpy(service->revision, service->slots.frs[slot - 1], sizeof(service->revision));
	fake->shape.mdts = service->new_mdts ?: fake->shape.mdts;
}

static nvme_status_t commit(struct fake_drive *fake, const struct nvme_sqe *sqe)
{
	struct fake_service *service = &fake->service;
	uint8_t frmw = fake->shape.abilities.frmw;
	unsigned action = sqe->cdw10 >> 3, slot = sqe->cdw10 & 7 ?: frmw >> 1 & 7;
	nvme_status_t status = atomic_exchange(&service->next_commit_status, 0);
	bool is_immediate = action == NVME_FW_COMMIT_CA_REPLACE_AND_ACTIVATE_IMMEDIATE;
	bool replaces = service->has_image && action != NVME_FW_COMMIT_CA_SET_ACTIVE;

	service->commits++;
	service->has_image = false;
	fake_require(fake, slot <= (frmw >> 1 & 7) && action <= 3 && (replaces || action >= 2));
	fake_require(fake, !replaces || slot != 1 || !(frmw & NVME_CTRL_FRMW_1ST_RO));
	fake_require(fake, !is_immediate || (frmw & NVME_CTRL_FRMW_FW_ACT_NO_RESET));
	if (status == COMMAND_STATUS(NVME_SC_FIRMWARE_IMAGE) ||
	    (!replaces && !service->slots.frs[slot - 1][0]))
		return COMMAND_STATUS(NVME_SC_FIRMWARE_IMAGE) | NVME_SC_DNR;
	if (replaces)
		memcpy(service->slots.frs[slot - 1], service->image, sizeof(service->revision));
	if (is_immediate && !status) {
		activate(fake, slot);
		service->is_paused = true;
	} else if (action != NVME_FW_COMMIT_CA_REPLACE &&
		   (!status || status == COMMAND_STATUS(NVME_SC_FW_NEEDS_RESET))) {
		service->slots.afi = (service->slots.afi & 7) | slot << 4;
	}
	return status ? status | NVME_SC_DNR : 0;
}

static void format(struct fake_drive *fake, const struct nvme_sqe *sqe)
{
	uint8_t fna = fake->shape.abilities.fna, index = sqe->cdw10 & 0xf;

	fake_require(fake, index <= 2 && (fake->shape.abilities.oacs & NVME_CTRL_OACS_FORMAT));
	fake_require(fake, sqe->nsid != NVME_NSID_ALL || !(fna & NVME_CTRL_FNA_NSID_FFFFFFFF));
	for (uint32_t i = 0; i < FAKE_NAMESPACES; i++) {
		struct fake_namespace *namespace = &fake->shape.namespaces[i];
		bool is_named = sqe->nsid == i + 1 || sqe->nsid == NVME_NSID_ALL ||
				(fna & NVME_CTRL_FNA_FMT_ALL_NAMESPACES);

		if (is_named || (sqe->cdw10 >> 9 & 7 && (fna & NVME_CTRL_FNA_SEC_ALL_NAMESPACES)))
			memset(fake->media[i], 0, FAKE_NAMESPACE_SIZE);
		if (is_named && namespace->block_shift && index != 1) {
			namespace->block_shift = index ? 12 : 9;
			namespace->metadata_size = 0;
		}
	}
}

void fake_service_poll(struct fake_drive *fake)
{
	struct fake_service *service = &fake->service;

	if (!service->stays_paused)
		service->is_paused = false;
	if (service->holds_erasure)
		return;
	if (service->has_format) {
		service->has_format = false;
		format(fake, &service->format);
		fake_drive_complete(fake, 0, service->format.cid, 0, 0);
	}
	if (service->sanitize.sstat == SANITIZING) {
		service->sanitize.sprog = UINT16_MAX;
		service->sanitize.sstat = service->fails_sanitize
						  ? NVME_SANITIZE_SSTAT_STATUS_COMPLETED_FAILED
						  : NVME_SANITIZE_SSTAT_STATUS_COMPLETE_SUCCESS;
		for (size_t i = 0; i < FAKE_NAMESPACES; i++)
			memset(fake->media[i], 0, FAKE_NAMESPACE_SIZE);
	}
}

void fake_service_reset(struct fake_drive *fake)
{
	struct fake_service *service = &fake->service;

	service->has_image = service->has_format = false;
	service->is_paused = false;
	if (service->slots.afi >> 4)
		activate(fake, service->slots.afi >> 4);
}

nvme_status_t fake_service_check_io(struct fake_drive *fake)
{
	fake_require(fake, !fake->service.is_paused && !fake->service.has_format);
	return fake->service.sanitize.sstat == SANITIZING ? NVME_SC_SANITIZE_IN_PROGRESS : 0;
}

static nvme_status_t get_log_page(struct fake_drive *fake, const struct nvme_sqe *sqe)
{
	static union {
		uint8_t bytes[512 * KIB];
		struct nvme_error_log_page errors[ERROR_ENTRIES];
		struct nvme_self_test_log tests;
	} page;
	size_t size = ((sqe->cdw11 << 16 | sqe->cdw10 >> 16) + 1UL) * 4;

	if (!fake_require(fake, size <= sizeof(page)))
		return NVME_SC_INVALID_FIELD;
	memset(&page, 0, size);
	switch ((uint8_t)sqe->cdw10) {
	case NVME_LOG_LID_ERROR:
		page.errors[0] = (struct nvme_error_log_page){
			.error_count = 1,
			.sqid = 1,
			.nsid = 1,
			.lba = FAKE_ERROR_LBA,
			.status_field = NVME_STATUS(NVME_SCT_MEDIA, NVME_SC_READ_ERROR) << 1 | 1};
		break;
	case NVME_LOG_LID_DEVICE_SELF_TEST:
		for (size_t i = 1; i < ARRAY_SIZE(page.tests.result); i++)
			page.tests.result[i].dsts = NVME_ST_RESULT_NOT_USED;
		page.tests.result[0] = (struct nvme_st_result){
			.dsts = NVME_ST_CODE_EXTENDED << 4 | NVME_ST_RESULT_KNOWN_SEG_FAIL,
			.vdi = NVME_ST_VALID_DIAG_INFO_FLBA,
			.flba = FAKE_ERROR_LBA};
		break;
	case NVME_LOG_LID_FW_SLOT:
		memcpy(&page, &fake->service.slots, sizeof(fake->service.slots));
		break;
	case NVME_LOG_LID_SANITIZE:
		memcpy(&page, &fake->service.sanitize, sizeof(fake->service.sanitize));
		break;
	case VENDOR_LOG:
		for (size_t i = 0; i < size; i++)
			page.bytes[i] = (sqe->cdw12 + i) % 251;
		break;
	default:
		return COMMAND_STATUS(NVME_SC_INVALID_LOG_PAGE);
	}
	fake_drive_transfer(fake, sqe, &page, size);
	return 0;
}

static void erase(struct fake_drive *fake, const struct nvme_sqe *sqe)
{
	struct fake_service *service = &fake->service;
	nvme_status_t status = atomic_exchange(&service->next_erase_status, 0);

	service->erasures++;
	if (!status && sqe->opcode == nvme_admin_format_nvm) {
		service->format = *sqe;
		service->has_format = true;
		return;
	}
	if (!status)
		service->sanitize = (struct nvme_sanitize_log_page){
			.sprog = FAKE_SANITIZE_PROGRESS, .sstat = SANITIZING, .scdw10 = sqe->cdw10};
	fake_drive_complete(fake, 0, sqe->cid, status, 0);
}

bool fake_service_run(struct fake_drive *fake, const struct nvme_sqe *sqe)
{
	nvme_status_t status = 0;

	fake->service.last_admin = *sqe;
	fake->service.admin_commands++;
	fake_require(fake, !sqe->flags && !sqe->metadata);
	if (sqe->opcode == nvme_admin_format_nvm || sqe->opcode == nvme_admin_sanitize_nvm) {
		erase(fake, sqe);
		return true;
	}
	if (sqe->opcode == nvme_admin_fw_download)
		status = download(fake, sqe);
	else if (sqe->opcode == nvme_admin_fw_commit)
		status = commit(fake, sqe);
	else if (sqe->opcode == nvme_admin_get_log_page &&
		 (uint8_t)sqe->cdw10 != NVME_LOG_LID_SMART)
		status = get_log_page(fake, sqe);
	else if (sqe->opcode != nvme_admin_get_features && sqe->opcode != nvme_admin_dev_self_test)
		return false;
	fake_drive_complete(fake, 0, sqe->cid, status, 0);
	return true;
}
