/* SPDX-License-Identifier: BSD-3-Clause */
/* Which data has had which NSID. */
#pragma once

#include "nvme/support/error.h"
#include "nvme/support/json.h"

struct namespace_state;
struct subsystem_records;
struct target;

/* Checks `wanted`, or with 0 chooses one. Returns the NSID, or a negative errno. */
int nsid_choose(const struct namespace_state *state, uint32_t wanted, struct error *error);

void nsid_note_taken(const struct namespace_state *state);
void nsids_forget(struct subsystem_records *records);
int nsid_restore(struct target *target, const json_object *value, struct error *error);
