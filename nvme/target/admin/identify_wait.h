/* SPDX-License-Identifier: BSD-3-Clause */
/* Makes Identify wait until what the host sees is stored. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct target;
struct target_request;

/* For a command that has succeeded. Returns STATUS_PENDING if it now waits. */
nvme_status_t identify_await_store(struct target_request *request);

void identify_wait_tick(struct target *target);
