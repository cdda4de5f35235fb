/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a daemon remembers of a subsystem's move to or from another daemon. The two never talk to
 * each other: `nvmfxd subsystem move` takes each through its phases, in this order.
 *
 *   source                                  destination
 *   preparing  serves
 *                                           arriving  inaccessible; only the copy writes
 *   copying    serves
 *   given_up   persistent loss, for good
 *                                           accepted  serves
 *   moved      the same, with no link left
 *                                           (no record)
 *
 * At most one of them takes writes, since only the reply that says that `given_up` is durable lets
 * the command ask for `accepted`, and `cancelled` can follow only the first two phases.
 *
 * A record is not configuration: --reset and --empty keep it, and it applies to whichever
 * subsystem has its NQN. All of this is for the control thread.
 */
#pragma once

#include "daemon/state/state.h"

#define SUBSYSTEM_MOVE_VERSION 1

/* Each is followed by the move's id. */
#define SUBSYSTEM_MOVE_PRIVATE_NQN TARGET_PRIVATE_NQN_PREFIX
#define SUBSYSTEM_MOVE_HOST_NQN "nqn.2026-12.io.nvmfxd:mover:"

/* The source's remote controller, by the move's id. */
#define SUBSYSTEM_MOVE_LINK_FORMAT "Move-%.8s"
#define SUBSYSTEM_MOVE_MAX_NAMESPACES 1024 /* as many as a remote controller can have */

enum subsystem_phase {
	SUBSYSTEM_STAYS, /* there is no record */
	SUBSYSTEM_PREPARING,
	SUBSYSTEM_COPYING,
	SUBSYSTEM_CANCELLED,
	SUBSYSTEM_GIVEN_UP,
	SUBSYSTEM_MOVED,
	SUBSYSTEM_ARRIVING,
	SUBSYSTEM_ACCEPTED,
	SUBSYSTEM_PHASE_UNKNOWN, /* a later release wrote the record */
};

#define PHASE_BIT(phase) (1U << SUBSYSTEM_##phase)

extern const char *const subsystem_phase_names[];

/* `record` may be NULL. */
enum subsystem_phase subsystem_move_phase(const json_object *record);

/* The caller puts it. NULL if there is none. `state` may be NULL. */
json_object *subsystem_move_get(const struct state *state, const char *nqn);

/* All records as texts by NQN, to be read only. May be NULL. */
json_object *subsystem_moves(const struct state *state);

/* Keeps `record`, or with NULL deletes it. It fails only for lack of memory. */
int subsystem_move_put(struct state *state, const char *nqn, json_object *record,
		       struct error *error);
int subsystem_move_put_phase(struct state *state, const char *nqn, json_object *record,
			     enum subsystem_phase phase, struct error *error);

/* Brings a subsystem's paths and controller ids in line with its record. `state` may be NULL. */
void subsystem_move_apply(const struct state *state, struct target_subsystem *subsystem);
