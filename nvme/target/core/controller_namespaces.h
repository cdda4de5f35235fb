/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What one controller sees of its subsystem's namespaces.
 *
 * Masks and ANA states live in lists that only the control thread may walk. Whenever one changes,
 * admin/ns_visibility.c reduces them to a byte for each controller and NSID, which is all that a
 * worker reads. So nothing that a worker may be looking at is ever freed.
 */
#pragma once

#include "nvme/target/core/namespace_state.h"
#include "nvmfx/nvme_wire.h"

#include <stdatomic.h>
#include <uuid/uuid.h>

struct target_controller;
struct target_subsystem;

#define NS_HIDDEN 0

struct ns_visibility {
	/* By NSID - 1: NS_HIDDEN, or an ANA state, which is optimized where there is no ANA. */
	_Atomic uint8_t *states;
	_Atomic uint32_t *aborts; /* by NSID - 1: see reservations_aborts() */
	_Atomic uint16_t port_id; /* with ANA: of the listener that the states last came from */

	uint64_t change_count;	    /* of the ANA log page */
	uint64_t *group_changed_at; /* by group - 1, in terms of `change_count` */
	bool has_read_log;
	bool log_is_stale;     /* a state on its path has changed since, perhaps with no event */
	bool has_unread_state; /* and that state is one of a namespace which it sees */
};

/* How far a host has got in letting go of data that has left its NSID. See admin/stale_nsids.c. */
enum seen_stage {
	SEEN_HELD,
	SEEN_OMITTED,  /* it has read a list without the NSID */
	SEEN_NOTIFIED, /* and an event has been reported since */
	SEEN_RELEASED, /* and it has begun another scan */
};

struct seen_namespace {
	uint32_t nsid;
	enum seen_stage stage;
	struct data_identity data;
	uuid_t device; /* the bdev's UUID */
};

/* The data that a host takes each NSID to hold. */
struct seen_set {
	struct seen_namespace *entries; /* by ascending NSID */
	uint32_t count, capacity;
};

/* Whether I/O is served in that state. */
static inline bool ns_state_is_usable(uint8_t state)
{
	return state == NVME_ANA_STATE_OPTIMIZED || state == NVME_ANA_STATE_NONOPTIMIZED;
}

/* The path status for a command in that ANA state, or success. */
nvme_status_t ana_state_status(uint8_t state);

/*
 * A group has one state, so namespaces that lack their device are reported in a group of their own,
 * after those that can be configured. Both are 0 without ANA.
 */
uint32_t reported_ana_group(const struct target_namespace *namespace);
uint32_t reported_ana_group_count(const struct target_subsystem *subsystem);

/* These two pass over what is hidden from the controller. */
const struct target_namespace *controller_find_namespace(const struct target_controller *controller,
							 uint32_t nsid);
const struct target_namespace *controller_next_namespace(const struct target_controller *controller,
							 uint32_t nsid);

/* Why an admin command may not use the namespace that it names, or any if it names all. */
nvme_status_t check_admin_access(const struct target_request *request);
