/* SPDX-License-Identifier: BSD-3-Clause */
/* Checks and dispatches Fabrics commands, and the admin commands that they make possible. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct target_request;

/* For any command of a queue that is on the control thread. */
nvme_status_t control_command_prepare(struct target_request *request);
void control_command_execute(struct target_request *request);

/* For a Fabrics command on a ready I/O queue. Only those of authentication pass. */
nvme_status_t fabrics_prepare_on_worker(const struct target_request *request);
