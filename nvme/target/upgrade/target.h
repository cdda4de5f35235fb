/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Carries to a successor what the target has beyond its configuration and its queues. For the
 * control thread, while no queue is on a worker.
 */
#pragma once

#include "nvme/parcel/parcel.h"

struct target;

/* NULL if the target can be saved now, or else what is still under way. */
const char *target_describe_unfinished_work(struct target *target);

void target_save(const struct target *target, struct parcel *parcel);

/* Into a target with the same subsystems and namespaces, and no queue yet. */
int target_load(struct target *target, struct parcel_node *saved, struct error *error);

/* Once the queues are loaded and the devices serve: follows what has changed meanwhile. */
void target_review_inherited(struct target *target);
