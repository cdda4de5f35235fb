/* SPDX-License-Identifier: BSD-3-Clause */
/* For a subsystem with `admits_first_address`; these do nothing to others. */
#pragma once

#include "nvme/support/error.h"
#include "nvme/support/json.h"

struct bdev;
struct subsystem_records;
struct target;
struct target_queue;
struct target_subsystem;

void first_address_note_connect(struct target_subsystem *subsystem,
				const struct target_queue *queue);
void first_address_note_device(struct target_subsystem *subsystem, const struct bdev *bdev);
void first_address_forget(struct subsystem_records *records);
int first_address_restore(struct target *target, const json_object *value, struct error *error);
