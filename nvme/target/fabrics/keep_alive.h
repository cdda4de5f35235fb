/* SPDX-License-Identifier: BSD-3-Clause */
/* The Keep Alive timer. */
#pragma once

#include "nvmfx/util.h"

struct target_controller;

/* Sets `heard_from_host` if an I/O command has completed since the last call. */
void keep_alive_note_io(struct target_controller *controller);

/* Disconnects the controller if its host has been silent for too long. */
void keep_alive_tick(struct target_controller *controller, uint64_t now);

/* After keep_alive_tick(): when it is next needed, unless an admin command comes first. */
uint64_t keep_alive_next_look(const struct target_controller *controller);
