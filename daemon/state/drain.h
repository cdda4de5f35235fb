/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The record of a drain. It outlasts a restart, since maintenance may take several, and hosts must
 * not come back to a machine that is about to go down again. It is no part of the configuration: a
 * saved file is often copied to the other daemon.
 */
#pragma once

#include "daemon/state/state.h"

/* Drains the target if it was drained. For a start, before any subsystem exists. */
void drain_restore(struct state *state, bool resets);

/*
 * The hosts that were connected when it was drained, as {SUBSYSTEM: {HOST: true}}, or NULL if no
 * drain is stored. The caller puts it.
 */
json_object *drain_get_record(const struct state *state);

/* NULL deletes it. The caller keeps `hosts`. These two accept a NULL `state`. */
void drain_put_record(struct state *state, json_object *hosts);
