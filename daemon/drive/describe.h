/* SPDX-License-Identifier: BSD-3-Clause */
/* A local drive in JSON. */
#pragma once

#include "daemon/drive/job.h"

/* The names of Sanitize's actions that erase, from block erase on. It ends with NULL. */
extern const char *const drive_sanitize_actions[];

/* Every NVMe drive that is attached, pending or bound to vfio-pci. It asks no drive. */
json_object *drive_describe_all(struct server *server);

/* For a job that has a survey. */
json_object *drive_describe(const struct drive_job *job);
json_object *drive_describe_firmware(const struct drive_survey *survey);

/* In SPDK's words. */
json_object *drive_describe_health(const struct drive_job *job, const struct nvme_smart_log *log);
