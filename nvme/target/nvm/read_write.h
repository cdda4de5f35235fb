/* SPDX-License-Identifier: BSD-3-Clause */
/* Read and Write. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct target_request;

/* The plain path. After false nothing has happened, and the command goes to dispatch.h. */
bool read_write_prepare_plain(struct target_request *request);
bool read_write_execute_plain(struct target_request *request);

/* For a Read, Write or Compare that may use `request->namespace`: its length and its blocks. */
nvme_status_t read_write_check(const struct target_request *request);

/* Sends a checked command to its backend, and completes it when that has. */
void read_write_start(struct target_request *request, bool is_write);
