/* SPDX-License-Identifier: BSD-3-Clause */
/* Gives the target a store for its records, and gives it back those of an earlier run. */
#pragma once

#include "nvme/target/core/store.h"
#include "nvme/target/records/known_hosts.h"

struct target;

/* These two come before the first subsystem is added. Records may be restored in any order. */
void target_set_store(struct target *target, struct target_store *store);
int target_restore_record(struct target *target, const char *key, const char *value,
			  struct error *error);
