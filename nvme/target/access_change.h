/* SPDX-License-Identifier: BSD-3-Clause */
/* What the files that change access to a namespace share. */
#pragma once

#include "nvme/target/access.h"
#include "nvme/target/target.h"

struct namespace_state;

int access_check_options(const struct target_subsystem *subsystem,
			 const struct target_namespace_options *options, struct error *error);
void access_admit_namespace(struct namespace_state *state,
			    const struct target_namespace_options *options);
void access_revive_namespace(struct namespace_state *state);
void access_destroy_namespace(struct namespace_state *state);
struct target_namespace *access_find_namespace(const struct target_subsystem *subsystem,
					       uint32_t nsid, struct error *error);

/* Runs `done`, after the writes in `scope` that the change forbids have left their backends. */
void access_change_finish(struct access_change *change, struct access_scope scope, bool may_forbid);
