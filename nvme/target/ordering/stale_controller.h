/* SPDX-License-Identifier: BSD-3-Clause */
/* Controllers that their host may have given up without the target's knowledge. */
#pragma once

#include "nvmfx/util.h"

struct target;
struct target_controller;
struct target_queue;

void stale_checks_init(struct target *target);

/* On the control thread. At a removal, the controller's queues have begun their write holds. */
void stale_check_add_controller(struct target_controller *controller);
void stale_check_inherit_controller(struct target_controller *controller); /* from an upgrade */
void stale_check_remove_controller(struct target_controller *controller);
void stale_check_release_controller(struct target_controller *controller); /* before it is freed */
void stale_checks_tick(struct target *target);

/* On the queue's worker. Asking the first tells the control thread that a write is waiting. */
bool stale_check_holds_writes(const struct target_queue *queue);
bool stale_check_fails_held_writes(const struct target_queue *queue);
