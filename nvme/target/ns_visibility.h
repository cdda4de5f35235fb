/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What one controller sees of its subsystem's namespaces.
 *
 * Masks and ANA states live in lists that only the control thread may walk. Whenever one changes,
 * that thread boils them down to a byte for each controller and NSID, which is all that a worker
 * reads. So nothing that a worker may be looking at is ever freed.
 */
#pragma once

#include "nvme/target/internal.h"

#define NS_HIDDEN 0

struct ns_visibility {
	/* By NSID - 1: NS_HIDDEN, or an ANA state, which is optimized where there is no ANA. */
	_Atomic uint8_t *states;
	_Atomic uint32_t *aborts; /* by NSID - 1: see reservations_aborts() */
	_Atomic uint16_t port_id; /* with ANA: of the listener that the states last came from */

	uint64_t change_count;	    /* of the ANA log page */
	uint64_t *group_changed_at; /* by group - 1, in terms of `change_count` */
	bool has_read_log;
	bool log_is_stale; /* a state on its path has changed since, perhaps with no event */
};

/* Before the controller is in any list. Fails only for lack of memory. */
bool ns_visibility_create(struct target_controller *controller);
void ns_visibility_destroy(struct target_controller *controller);

/* Shows or hides the namespace, by its mask and by what the host knew at its NSID. */
void ns_visibility_update_one(struct target_controller *controller,
			      const struct target_namespace *namespace, bool tells_host);

/* Each follows a change of the configuration, and raises the events that hosts are due. */
void ns_visibility_update(const struct target_namespace *namespace);
void ns_visibility_update_group(const struct target_namespace *namespace, uint32_t old_group);
void ns_visibility_update_paths(struct target_subsystem *subsystem,
				const struct target_listener *changed);
void ns_visibility_withdraw(const struct target_namespace *namespace);

/*
 * A group has one state, so pending namespaces are reported in a group of their own, after those
 * that can be configured. 0 without ANA.
 */
uint32_t reported_ana_group(const struct target_namespace *namespace);

static inline uint32_t reported_ana_group_count(const struct target_subsystem *subsystem)
{
	return subsystem->reports_ana ? subsystem->ana_group_count + 1 : 0;
}

/* Raises the ANA event that the host has missed, if any. */
void ana_raise_missed_event(struct target_controller *controller);

/* These two pass over what is hidden. */
const struct target_namespace *controller_find_namespace(const struct target_controller *controller,
							 uint32_t nsid);
const struct target_namespace *controller_next_namespace(const struct target_controller *controller,
							 uint32_t nsid);

/* Why an admin command may not use the namespace that it names, or any if it names all. */
nvme_status_t check_admin_access(const struct target_request *request);

/* The path status for a command in that ANA state, or success. */
nvme_status_t ana_state_status(uint8_t state);

/* Whether I/O is served in that state. */
static inline bool ns_state_is_usable(uint8_t state)
{
	return state == NVME_ANA_STATE_OPTIMIZED || state == NVME_ANA_STATE_NONOPTIMIZED;
}
