/* SPDX-License-Identifier: BSD-3-Clause */
/* The Abort command. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct target_controller;
struct target_request;

nvme_status_t abort_execute(struct target_request *request);

/* Answers those that have run out of time. */
void aborts_tick(struct target_controller *controller, uint64_t now);
