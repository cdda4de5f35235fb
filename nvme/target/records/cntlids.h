/* SPDX-License-Identifier: BSD-3-Clause */
/* Controller ids. */
#pragma once

#include "nvme/support/error.h"
#include "nvme/support/json.h"

struct subsystem_records;
struct target;
struct target_subsystem;

/* For a new subsystem: goes on after the ids that an earlier run may have given out. */
void cntlids_resume(struct target_subsystem *subsystem);

/* One must be free. */
uint16_t cntlid_take(struct target_subsystem *subsystem);

void cntlids_forget(struct subsystem_records *records);
int cntlids_restore(struct target *target, const json_object *value, struct error *error);
