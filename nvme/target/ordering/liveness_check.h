/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds out whether a host still has a controller. For the control thread. */
#pragma once

#include "nvmfx/util.h"

struct target_controller;

/* A controller without a ready I/O queue cannot write, and needs no check. */
bool liveness_check_is_needed(const struct target_controller *controller);

void liveness_check_start(struct target_controller *controller);

/* Whether something has arrived since the start, so that the check ends soon. */
bool liveness_check_has_evidence(const struct target_controller *controller);
bool liveness_check_is_passed(const struct target_controller *controller);

/*
 * Starts a check if the controller's Keep Alive is overdue. Returns whether further ticks can tell
 * nothing new until there is input, or it is overdue.
 */
bool liveness_check_tick(struct target_controller *controller, uint64_t now);

/* NEVER if it has no Keep Alive, or is overdue already. */
uint64_t liveness_check_overdue_at(const struct target_controller *controller);
