/* SPDX-License-Identifier: BSD-3-Clause */
/* A controller across an upgrade. It goes along with its admin queue. */
#pragma once

#include "nvme/parcel/parcel.h"

struct target_controller;
struct target_queue;
struct target_subsystem;

void controller_save(struct target_controller *controller, struct parcel *parcel);

/* NULL after an error. */
struct target_controller *controller_load(struct target_subsystem *subsystem, uint16_t cntlid,
					  struct target_queue *admin_queue,
					  struct parcel_node *saved, struct error *error);
