/* SPDX-License-Identifier: BSD-3-Clause */
/* The Identify command. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct target_request;

nvme_status_t identify_execute(struct target_request *request);
