/* SPDX-License-Identifier: BSD-3-Clause */
/* The Keep Alive timer. */
#pragma once

#include "nvmfx/util.h"

struct target_controller;

/* Disconnects the controller if its host has been silent for too long. */
void keep_alive_tick(struct target_controller *controller, uint64_t now);
