/* SPDX-License-Identifier: BSD-3-Clause */
/* The general path of an I/O command, on its worker. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct target_request;

nvme_status_t io_prepare(struct target_request *request);
void io_execute(struct target_request *request);

/* Completes a request that has failed. Half of a fused pair takes the other half with it. */
void io_fail(struct target_request *request, nvme_status_t status);

/* Ends a wait: the command is executed again from the start, or fails. */
void io_resume(struct target_request *request, nvme_status_t status);

/* All that can be checked without the command's data. Sets `namespace`. */
nvme_status_t io_check(struct target_request *request);

/* For a command that has passed its first check. */
void io_note_prepared(struct target_request *request);
