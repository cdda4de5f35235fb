/* SPDX-License-Identifier: BSD-3-Clause */
/* What hosts read of asymmetric namespace access: Identify Controller and the ANA log page. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct log_window;
struct target_controller;
struct target_limits;
struct target_request;
struct target_subsystem;

/* Linux ignores ANA unless the largest log fits in one transfer. This is the MDTS to report. */
uint32_t ana_transfer_size(const struct target_subsystem *subsystem,
			   const struct target_limits *limits);
bool ana_is_usable(const struct target_subsystem *subsystem, const struct target_limits *limits);

void ana_describe_controller(const struct target_controller *controller, struct nvme_id_ctrl *id);
nvme_status_t ana_log_write(struct target_request *request, struct log_window *window);
