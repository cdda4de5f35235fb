/* SPDX-License-Identifier: BSD-3-Clause */
/* Format NVM and Sanitize: building them, knowing what they reach, and waiting for them. */
#include "nvme/bdev/pci/drive.h"

#include <errno.h>
#include <nvme/ioctl.h>

#define ERASE_TIMEOUT (SECOND * 24 * 3600) /* a drive may overwrite all its media to format */
#define SANITIZE_POLL_INTERVAL (200 * MILLISECOND)

/* Dword 10 of Format NVM, whose format index is in two parts, and of Sanitize. */
#define FORMAT_LOW_MASK 0xfU
#define FORMAT_HIGH_MASK 0x30U
#define FORMAT_HIGH_SHIFT 8
#define SECURE_ERASE_SHIFT 9
#define SECURE_ERASE_MASK 7
#define SANITIZE_ACTION_MASK 7
#define SANITIZE_ONE_PASS (1U << 4)

static unsigned format_index(const struct nvme_sqe *command)
{
	return (command->cdw10 & FORMAT_LOW_MASK) |
	       (command->cdw10 >> FORMAT_HIGH_SHIFT & FORMAT_HIGH_MASK);
}

static unsigned secure_erase_of(const struct nvme_sqe *command)
{
	return command->cdw10 >> SECURE_ERASE_SHIFT & SECURE_ERASE_MASK;
}

static bool is_usable(const struct drive_survey *survey, const struct nvme_id_ns *data,
		      unsigned index)
{
	return index <= data->nlbaf && index < ARRAY_SIZE(data->lbaf) && !data->lbaf[index].ms &&
	       drive_can_serve_blocks(data->lbaf[index].ds, survey->max_transfer);
}

/* The one in use if it fits, or else the one that the drive rates fastest. Negative if none. */
static int choose_format(const struct drive_survey *survey,
			 const struct drive_survey_namespace *namespace, uint32_t block_size)
{
	const struct nvme_lbaf *formats = namespace->data.lbaf;
	int best = -1;

	for (unsigned i = 0; i < ARRAY_SIZE(namespace->data.lbaf); i++) {
		if (!is_usable(survey, &namespace->data, i) ||
		    (block_size ? 1U << formats[i].ds != block_size
				: formats[i].ds != formats[namespace->format].ds))
			continue;
		if (i == namespace->format)
			return (int)i;
		if (best < 0 ||
		    (formats[i].rp & NVME_LBAF_RP_MASK) < (formats[best].rp & NVME_LBAF_RP_MASK))
			best = (int)i;
	}
	return best;
}

int drive_make_format(const struct drive_survey *survey,
		      const struct drive_survey_namespace *namespace, uint32_t block_size,
		      enum nvme_cmd_format_ses secure_erase, struct nvme_sqe *command,
		      struct error *error)
{
	int index = choose_format(survey, namespace, block_size);

	if (index < 0)
		return error_set(error, -EINVAL,
				 "namespace %u has no format with that block size and no metadata; "
				 "`nvmfxd drive show` lists its block sizes",
				 namespace->nsid);
	*command = (struct nvme_sqe){
		.opcode = nvme_admin_format_nvm,
		.nsid = survey->controller.fna & NVME_CTRL_FNA_FMT_ALL_NAMESPACES ? NVME_NSID_ALL
										  : namespace->nsid,
		.cdw10 = (index & FORMAT_LOW_MASK) |
			 (index & FORMAT_HIGH_MASK) << FORMAT_HIGH_SHIFT |
			 secure_erase << SECURE_ERASE_SHIFT,
	};
	return 0;
}

int drive_make_sanitize(const struct drive_survey *survey, unsigned action,
			struct nvme_sqe *command, struct error *error)
{
	static const struct {
		unsigned action;
		uint32_t capability;
	} by_preference[] = {
		{NVME_SANITIZE_SANACT_START_BLOCK_ERASE, NVME_CTRL_SANICAP_BES},
		{NVME_SANITIZE_SANACT_START_CRYPTO_ERASE, NVME_CTRL_SANICAP_CES},
		{NVME_SANITIZE_SANACT_START_OVERWRITE, NVME_CTRL_SANICAP_OWS},
	};

	for (size_t i = 0; i < ARRAY_SIZE(by_preference); i++) {
		if ((action && action != by_preference[i].action) ||
		    !(survey->controller.sanicap & by_preference[i].capability))
			continue;
		*command = (struct nvme_sqe){.opcode = nvme_admin_sanitize_nvm,
					     .cdw10 = by_preference[i].action};
		/* A count of 0 would mean 16 passes. */
		if (command->cdw10 == NVME_SANITIZE_SANACT_START_OVERWRITE)
			command->cdw10 |= SANITIZE_ONE_PASS;
		return 0;
	}
	if (survey->controller.sanicap & DRIVE_SANITIZE_ACTIONS)
		return error_set(error, -ENOTSUP,
				 "the drive lacks that sanitize action; `nvmfxd drive show` lists "
				 "those that it has");
	return error_set(error, -ENOTSUP,
			 "the drive has no Sanitize command; try `nvmfxd drive format "
			 "--secure-erase user-data`");
}

static bool formats(const struct drive_survey *survey, const struct nvme_sqe *command,
		    uint32_t nsid)
{
	return command->nsid == nsid || command->nsid == NVME_NSID_ALL ||
	       (survey->controller.fna & NVME_CTRL_FNA_FMT_ALL_NAMESPACES);
}

bool drive_erasure_reaches(const struct drive_survey *survey, const struct nvme_sqe *command,
			   uint32_t nsid)
{
	unsigned action = command->cdw10 & SANITIZE_ACTION_MASK;

	if (command->opcode == nvme_admin_sanitize_nvm)
		return action != NVME_SANITIZE_SANACT_EXIT_FAILURE;
	return formats(survey, command, nsid) ||
	       (secure_erase_of(command) &&
		(survey->controller.fna & NVME_CTRL_FNA_SEC_ALL_NAMESPACES));
}

int drive_check_erasure(const struct drive_survey *survey, const struct nvme_sqe *command,
			struct error *error)
{
	bool is_found = false;

	if ((survey->sanitize.sstat & NVME_SANITIZE_SSTAT_STATUS_MASK) ==
	    DRIVE_SANITIZE_IN_PROGRESS)
		return error_set(error, -EBUSY,
				 "the drive is being sanitized; `nvmfxd drive list` shows how far");
	if (survey->unidentified_nsid &&
	    drive_erasure_reaches(survey, command, survey->unidentified_nsid))
		return error_set(
			error, -EIO,
			"the drive fails to identify namespace %u, so hosts could not be kept "
			"from taking it for its old data; reset the drive and try again",
			survey->unidentified_nsid);
	if (command->opcode == nvme_admin_sanitize_nvm)
		return 0;
	if (!(survey->controller.oacs & NVME_CTRL_OACS_FORMAT))
		return error_set(error, -ENOTSUP, "the drive has no Format NVM command");
	if (secure_erase_of(command) == NVME_FORMAT_SES_CRYPTO_ERASE &&
	    !(survey->controller.fna & NVME_CTRL_FNA_CRYPTO_ERASE))
		return error_set(error, -ENOTSUP,
				 "the drive cannot format with a cryptographic erase; erase the "
				 "user data instead");
	for (unsigned i = 0; i < survey->count; i++) {
		const struct drive_survey_namespace *namespace = &survey->namespaces[i];

		is_found |= command->nsid == namespace->nsid || command->nsid == NVME_NSID_ALL;
		if (formats(survey, command, namespace->nsid) &&
		    !is_usable(survey, &namespace->data, format_index(command)))
			return error_set(error, -EINVAL,
					 "namespace %u lacks format %u, or could not be served in "
					 "it; choose one without metadata",
					 namespace->nsid, format_index(command));
	}
	return is_found
		       ? 0
		       : error_set(
				 error, -ENODEV,
				 "the drive has no such namespace; `nvmfxd drive show` lists them");
}

bool drive_erasure_was_refused(const struct nvme_sqe *command, nvme_status_t status)
{
	nvme_status_t code = status & NVME_STATUS(NVME_SCT_MASK, NVME_SC_MASK);

	/* A Sanitize that fails has altered nothing. A format may fail halfway. */
	if (command->opcode == nvme_admin_sanitize_nvm)
		return code != NVME_SC_SUCCESS;
	return code == NVME_SC_INVALID_OPCODE || code == NVME_SC_INVALID_FIELD ||
	       code == NVME_SC_INVALID_NS || code == NVME_SC_NS_WRITE_PROTECTED ||
	       code == NVME_STATUS(NVME_SCT_CMD_SPECIFIC, NVME_SC_INVALID_FORMAT) ||
	       code == NVME_STATUS(NVME_SCT_MEDIA, NVME_SC_ACCESS_DENIED);
}

int drive_erase(struct drive *drive, const struct nvme_sqe *command, struct nvme_cqe *completion,
		struct error *error)
{
	const struct nvme_sqe without_pointers = {
		.opcode = command->opcode,
		.nsid = command->nsid,
		.cdw10 = command->cdw10,
		.cdw11 = command->cdw11,
	};
	struct nvme_sanitize_log_page log;

	if (drive_lock(drive, error) < 0)
		return error->code;

	int result = drive_admin(drive, without_pointers, ERASE_TIMEOUT, completion, error);

	if (result < 0)
		error_set(
			error, result,
			"the drive had not finished erasing when %s, and is reset; erase it again",
			drive->stops_waiting_at ? "the daemon had to stop"
						: "it failed or its time was up");
	if (result == 0 && command->opcode == nvme_admin_sanitize_nvm) {
		drive_read_sanitize_log(drive, &log, &(struct error){0});
		sem_post(&drive->wakeup); /* the supervisor follows its progress */
	}
	return drive_unlock(drive, result);
}

int drive_await_sanitize(struct drive *drive, struct error *error)
{
	for (;; nanosleep(&(struct timespec){.tv_nsec = SANITIZE_POLL_INTERVAL}, NULL)) {
		struct nvme_sanitize_log_page log;

		if (drive_lock(drive, error) < 0 ||
		    drive_unlock(drive, drive_read_sanitize_log(drive, &log, error)) != 0)
			return error_prefix(error, "cannot tell how the sanitize ends");
		switch (log.sstat & NVME_SANITIZE_SSTAT_STATUS_MASK) {
		case NVME_SANITIZE_SSTAT_STATUS_COMPLETE_SUCCESS:
		case NVME_SANITIZE_SSTAT_STATUS_ND_COMPLETE_SUCCESS:
			return 0;
		case DRIVE_SANITIZE_IN_PROGRESS:
			break;
		default:
			return error_set(
				error, -EIO,
				"the sanitize failed (status %#x), so data may be left, and "
				"the drive may refuse I/O; sanitize it again",
				log.sstat);
		}
		if (drive->stops_waiting_at)
			return error_set(
				error, -EINTR,
				"the daemon is stopping, and the drive goes on sanitizing; "
				"`nvmfxd drive show` will say how that ended");
	}
}
