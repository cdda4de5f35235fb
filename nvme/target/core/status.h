/* SPDX-License-Identifier: BSD-3-Clause */
/* NVMe statuses, as the target uses them. */
#pragma once

#include "nvmfx/nvme_wire.h"

/* With Do Not Retry, for a command that a retry cannot mend. */
#define REFUSED(code) (NVME_STATUS(NVME_SCT_GENERIC, code) | NVME_SC_DNR)
#define REFUSED_SPECIFIC(code) (NVME_STATUS(NVME_SCT_CMD_SPECIFIC, code) | NVME_SC_DNR)

#define STATUS_COMPARE_FAILED (NVME_STATUS(NVME_SCT_MEDIA, NVME_SC_COMPARE_FAILED) | NVME_SC_DNR)

/* The handler of an admin command returns this if the request waits, and completes later. */
#define STATUS_PENDING ((nvme_status_t)0xffff)
