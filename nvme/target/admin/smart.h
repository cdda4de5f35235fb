/* SPDX-License-Identifier: BSD-3-Clause */
/* The SMART / Health Information log page. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct log_window;
struct target_request;

nvme_status_t smart_log_write(struct target_request *request, struct log_window *window);
