/* SPDX-License-Identifier: BSD-3-Clause */
/* The Get Log Page command. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct target_request;

uint64_t log_page_length(const struct nvme_sqe *sqe);
nvme_status_t log_page_get(struct target_request *request);
