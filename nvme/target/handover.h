/* SPDX-License-Identifier: BSD-3-Clause */
/* What handing a subsystem over to another daemon needs of the target. For the control thread. */
#pragma once

#include "nvme/support/json.h"
#include "nvme/target/access.h"

/*
 * Gives every path this state, whatever its listener's is, and even if the subsystem reports no
 * ANA. 0 ends that. `change` may be NULL, for no wait.
 */
void target_subsystem_force_ana_state(struct target_subsystem *subsystem, uint8_t state,
				      struct access_change *change);

/* Controller ids for the other daemon: none is in use here, or was lately. */
int target_subsystem_choose_other_cntlids(const struct target_subsystem *subsystem, uint16_t *first,
					  uint16_t *last, struct error *error);

/* Gives out none of these from now on. 0 and 0 end that. */
void target_subsystem_avoid_cntlids(struct target_subsystem *subsystem, uint16_t first,
				    uint16_t last);

/* Whether no change of reservations is under way. */
bool target_subsystem_reservations_are_settled(const struct target_subsystem *subsystem);

/* In the format of a ptpl_file. The caller puts it. */
json_object *target_namespace_export_reservations(const struct target_namespace *namespace);

/* Replaces them, and gives them to the store. The namespace must never have been accessible. */
int target_namespace_import_reservations(const struct target_namespace *namespace,
					 const json_object *document, struct error *error);
