/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The exports and imports of volumes that have begun and not ended. A command drives each, call by
 * call, and the daemon has only this record of it. It keeps the snapshots from being deleted,
 * across restarts too, and says how far the work is.
 */
#pragma once

#include "daemon/state/state.h"

#define TRANSFER_ID_SIZE 17

/*
 * A record has `kind` ("export" or "import"), `name` and `file` for people, the UUIDs `store`,
 * `volume` and perhaps `base`, `done` and `total` in bytes, and `updated_at` in seconds since 1970.
 * The caller puts these two results. `state` may be NULL.
 */
json_object *transfers_get(const struct state *state, const char *id);
json_object *transfers_list(const struct state *state); /* each with its `id` */

/* The same transfer gets the same id each time. It replaces any other export to its file. */
void transfers_add(struct state *state, json_object *record, char id[TRANSFER_ID_SIZE]);
void transfers_remove(struct state *state, const char *id);

/* Stores it at most once a second. */
void transfers_note_progress(struct state *state, const char *id, uint64_t done);

/* Fails with -EBUSY if a transfer needs the volume or store that has this UUID. */
int transfers_check_unused(const struct state *state, const uint8_t uuid[16], struct error *error);
