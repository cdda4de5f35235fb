/* SPDX-License-Identifier: BSD-3-Clause */
/* What a controller's shutdown waits for. On the control thread. */
#pragma once

#include "nvmfx/util.h"

struct target;
struct target_controller;

/* For a controller that is being enabled, once its host's record has been found. */
void shutdown_note_enabled(struct target_controller *controller);

/* For one whose shutdown is under way: completes that, or sets a fatal status, if it can. */
void shutdown_advance(struct target_controller *controller);

/* Starts its flushes unless they have started, as when the host leaves without waiting. */
void shutdown_flush(struct target_controller *controller);

/* A flush outlasts its controller, and needs the workers and the target until it ends. */
bool shutdown_is_flushing(const struct target *target);
