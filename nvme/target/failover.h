/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Sends hosts to another daemon while a namespace's storage is out of this one's reach.
 *
 * Linux holds I/O that gets a path error until some path serves it, and without ANA it sends it
 * down the same path again, for ever. So a namespace fails over only if its subsystem reports ANA
 * and another daemon may have its storage. Any other gives hosts the device's own errors.
 */
#pragma once

struct namespace_state;

/* For a namespace that has just got its device, and is not yet usable. */
void failover_admit_device(struct namespace_state *state);
