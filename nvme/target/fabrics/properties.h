/* SPDX-License-Identifier: BSD-3-Clause */
/* Property Get and Property Set. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct target_controller;
struct target_request;

nvme_status_t property_get(struct target_request *request);
nvme_status_t property_set(struct target_request *request);

/* Takes a reset, shutdown or enabling as far as it can go now. */
void controller_advance(struct target_controller *controller);
