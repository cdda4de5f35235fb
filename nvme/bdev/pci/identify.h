/* SPDX-License-Identifier: BSD-3-Clause */
/* Asks a drive about itself and its namespaces. The caller has the admin queue. */
#pragma once

#include "nvme/bdev/pci/drive.h"

/* What a namespace says about itself. */
struct namespace_info {
	uint32_t nsid;
	bool is_refused; /* Identify failed, and not because it is inactive */
	struct nvme_id_ns data;
	uint8_t format_index;
	struct nvme_lbaf format;
	uint8_t uuid[NVME_NIDT_UUID_LEN];
	uint8_t command_set;
};

/* These two return as pci_controller_admin() does. The first also renews the drive's summary. */
int drive_identify_controller(struct drive *drive, struct nvme_id_ctrl *controller,
			      struct error *error);
int drive_list_namespaces(struct drive *drive, const struct nvme_id_ctrl *controller,
			  struct nvme_ns_list *list, struct error *error);

/* Sets the drive's limits. No I/O may be under way. */
int drive_read_limits(struct drive *drive, const struct nvme_id_ctrl *controller,
		      struct error *error);

/* For a drive that is paused, and may have new firmware. Fails if its I/O cannot go on. */
int drive_follow_firmware(struct drive *drive, struct error *error);

/* For `info->nsid`. A namespace that the drive will not describe is left with a size of zero. */
int drive_read_namespace(struct drive *drive, struct namespace_info *info, struct error *error);

/* NULL if it can be a bdev. */
const char *drive_why_unusable(const struct drive *drive, const struct namespace_info *info);
