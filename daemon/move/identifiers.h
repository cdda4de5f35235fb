/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A namespace takes its identifiers along when it moves. They may be the very ones of the storage
 * that it leaves, which still has the data as it was. So that storage is on record as having lost
 * them, and never serves under them again.
 */
#pragma once

#include "daemon/state/state.h"

/* For a namespace that has just got its device in place of `old`, which may be NULL. */
void identifiers_note_move(struct state *state, const struct target_namespace *namespace,
			   const struct bdev *old);

/* For a subsystem that is given up to another daemon. The second takes that back. */
void identifiers_note_departure(struct state *state, const struct target_subsystem *subsystem);
void identifiers_forget_departure(struct state *state, const char *nqn);

/*
 * For a namespace that is being added. If its device has lost an identifier that `options` give,
 * this fails, as it does for one lost to another daemon. If it has lost one of its own, `options`
 * get others, and point to `renewed`. `state` may be NULL.
 */
int identifiers_avoid_lost(const struct state *state, struct target_namespace_options *options,
			   uint8_t renewed[16], struct error *error);
