/* SPDX-License-Identifier: BSD-3-Clause */
/* Get Features and Set Features. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct target_controller;
struct target_request;

/* In kelvins. Only drives have a sensor, but the specification wants these of every controller. */
#define TEMPERATURE_NOMINAL 293
#define TEMPERATURE_WARNING 343
#define TEMPERATURE_CRITICAL 358

void features_reset(struct target_controller *controller);
uint64_t features_get_length(const struct nvme_sqe *sqe);
uint64_t features_set_length(const struct nvme_sqe *sqe);
nvme_status_t features_get(struct target_request *request);
nvme_status_t features_set(struct target_request *request);
