/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Sends hosts to another daemon while a namespace's storage is out of this one's reach.
 *
 * Linux holds I/O that gets a path error until some path serves it, and without ANA it sends it
 * down the same path again, for ever. So a namespace fails over only if its subsystem reports ANA
 * and another daemon may have its storage. Any other gives hosts the device's own errors.
 */
#pragma once

#include "nvmfx/util.h"

struct namespace_state;
struct target;

bool failover_is_possible(const struct namespace_state *state);

/* Brings the ANA states in line with what the devices say. */
void failover_tick(struct target *target);
