/* SPDX-License-Identifier: BSD-3-Clause */
/* Surveys a drive, and resets it on request. */
#include "nvme/bdev/pci/identify.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

void drive_stop_waiting(struct drive *drive)
{
	if (!drive->stops_waiting_at)
		drive->stops_waiting_at = clock_now() + PCI_ADMIN_TIMEOUT;
}

static int survey_namespace(struct drive *drive, struct drive_survey *survey, uint32_t nsid,
			    struct error *error)
{
	struct drive_namespace namespace = {.drive = drive, .bdev.drive_nsid = nsid};
	struct namespace_info info = {.nsid = nsid};

	if (drive_read_namespace(drive, &info, error) < 0)
		return error->code;
	if (!info.data.nsze) {
		if (info.is_refused)
			survey->unidentified_nsid = nsid;
		return 0;
	}

	struct drive_survey_namespace *entry = &survey->namespaces[survey->count++];

	drive_identify_namespace(&namespace, &survey->controller, &info.data, info.uuid);
	entry->nsid = nsid;
	entry->format = info.format_index % ARRAY_SIZE(info.data.lbaf);
	entry->data = info.data;
	entry->obstacle = drive_why_unusable(drive, &info);
	memcpy(entry->storage_id, namespace.bdev.storage_id, sizeof(entry->storage_id));
	return 0;
}

static int fill_survey(struct drive *drive, struct drive_survey *survey, const uint32_t *nsids,
		       unsigned count, struct error *error)
{
	if (drive_get_log(drive, NVME_LOG_LID_FW_SLOT, &survey->firmware, sizeof(survey->firmware),
			  error) < 0 ||
	    (drive->can_sanitize && drive_read_sanitize_log(drive, &survey->sanitize, error) < 0))
		return error->code;
	for (unsigned i = 0; i < count; i++) {
		if (survey_namespace(drive, survey, nsids[i], error) < 0)
			return error->code;
	}
	return 0;
}

static struct drive_survey *make_survey(struct drive *drive, struct error *error)
{
	struct nvme_id_ctrl controller;
	struct nvme_ns_list list;
	unsigned count = 0;

	if (drive_identify_controller(drive, &controller, error) != 0 ||
	    drive_list_namespaces(drive, &controller, &list, error) != 0)
		return NULL;
	while (count < ARRAY_SIZE(list.ns) && list.ns[count])
		count++;

	struct drive_survey *survey =
		calloc(1, sizeof(*survey) + count * sizeof(survey->namespaces[0]));

	if (!survey) {
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	survey->controller = controller;
	survey->max_transfer = drive->max_transfer;
	if (fill_survey(drive, survey, list.ns, count, error) == 0)
		return survey;
	free(survey);
	return NULL;
}

struct drive_survey *drive_survey(struct drive *drive, struct error *error)
{
	if (drive_lock(drive, error) < 0)
		return NULL;

	struct drive_survey *survey = make_survey(drive, error);

	drive_unlock(drive, 0);
	return survey;
}

int drive_reset(struct drive *drive, struct error *error)
{
	if (drive_lock(drive, error) < 0)
		return error->code;

	uint64_t start = clock_now();

	drive_pause(drive);

	int result = drive_restart(drive, error);

	if (result == 0)
		log_info("%s: the drive has been reset, which took %.3f s",
			 drive->pci.device->address, (double)(clock_now() - start) / SECOND);
	return drive_unlock(drive, result);
}
