/* SPDX-License-Identifier: BSD-3-Clause */
/* What the files that remove and destroy things share. */
#pragma once

#include "nvme/target/target.h"

struct namespace_state;
struct target;

/* Disconnects one host, the queues at one address, or with neither the whole subsystem. */
void removal_cut_off(struct target_removal *removal, struct target_subsystem *subsystem,
		     const char *host_nqn, const struct target_address *address);

/* Finishes those whose queues have drained, or whose time has run out. */
void removals_advance(struct target *target);

/* `removal` is NULL for a namespace that goes with its subsystem. */
void namespace_start_removal(struct namespace_state *state, struct target_removal *removal);

/* Finishes the subsystem's deletion, if that was waiting for this namespace alone. */
void removal_note_namespace_gone(struct target_subsystem *subsystem);

/* These need no worker to be using what they free. A subsystem's memory lasts while referred to. */
void namespace_destroy(struct namespace_state *state);
void namespaces_destroy(struct target_subsystem *subsystem);
void subsystem_destroy(struct target_subsystem *subsystem);
