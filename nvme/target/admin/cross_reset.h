/* SPDX-License-Identifier: BSD-3-Clause */
/* Cross-Controller Reset and the Command Quiesce Time. For the control thread. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct log_window;
struct parcel;
struct parcel_node;
struct target;
struct target_controller;
struct target_request;

/* When the controller becomes ready. */
void cross_reset_begin_instance(struct target_controller *controller);

void cross_reset_describe_controller(const struct target_controller *controller,
				     struct nvme_id_ctrl *id);
nvme_status_t cross_reset_execute(struct target_request *request);
nvme_status_t cross_reset_log_write(struct target_request *request, struct log_window *window);

/* Completes the resets of controllers whose commands have all ended. Call it before one is freed.
 */
void cross_resets_advance(struct target *target);

/* Drops the log of a controller that has ended. */
void cross_resets_forget(struct target_controller *source);

/* For an upgrade, while none is in progress. Loading returns false if it has no room. */
void cross_resets_save(const struct target_controller *source, struct parcel *parcel);
bool cross_resets_load(struct target_controller *source, struct parcel_node *saved);
