/* SPDX-License-Identifier: BSD-3-Clause */
/* Subsystems, and the hosts that they allow. For the control thread. */
#pragma once

#include "nvme/target/core/limits.h"
#include "nvmfx/list.h"

#include <stdatomic.h>

struct target;
struct target_queue;

/*
 * A subsystem with such an NQN is private: a copy from another daemon goes through it. Discovery
 * never shows it, and each of its namespaces borrows the device of another subsystem's.
 */
#define TARGET_PRIVATE_NQN_PREFIX "nqn.2026-12.io.nvmfxd:move:"

struct target_allowed_host {
	struct list in_subsystem;
	struct keyring_key *host_key, *controller_key; /* see host_keys.h */
	struct keyring_key *tls_key;		       /* see secure_channel.h */
	unsigned hashes, groups; /* sets that narrow the target's DH-HMAC-CHAP; 0: they do not */
	char nqn[TARGET_NQN_SIZE];
};

/* Others may read these fields on the control thread. Only the target changes them. */
struct target_subsystem {
	struct list in_target;
	char nqn[TARGET_NQN_SIZE];
	char serial_number[21];
	char model_number[41];
	bool is_discovery, is_private;
	unsigned log_filter; /* of the discovery subsystem: a set of enum discovery_match */
	bool reports_ana, has_default_ana_group;
	bool allow_any_host;
	bool admits_first_address;
	char first_address[TARGET_IP_SIZE]; /* empty until a host has connected */
	bool is_leaving;		    /* it is being deleted: change nothing in it */
	uint32_t max_namespaces;
	uint32_t ana_group_count;
	uint16_t min_cntlid, max_cntlid;
	uint8_t forced_ana_state; /* this and the next two: see handover.h */
	uint16_t first_avoided_cntlid, avoided_cntlid_count;
	struct list listeners;
	struct list allowed_hosts;

	/* The target's. */
	struct target *target;
	struct subsystem_records *records;		/* NULL for discovery */
	_Atomic(struct target_namespace *) *namespaces; /* by NSID - 1; workers read it */
	uint32_t highest_nsid;
	uint32_t first_free_nsid; /* none below it is free */
	unsigned listener_count, allowed_host_count, controller_count;
	uint16_t last_cntlid;
	struct list controllers, ended_controllers;
	struct list leaving_namespaces;
	struct target_removal *deletion; /* while that waits for the namespaces */
	unsigned references;
	void *hosts; /* an NQN tree of those that have a controller, live or ending */
	void *allowed_hosts_by_nqn;
	void *controllers_by_id; /* see controller_register() */
};

struct target_subsystem *target_find_subsystem(struct target *target, const char *nqn);

/* Makes it findable. Returns false if there is no memory. */
bool subsystem_register(struct target_subsystem *subsystem);
void subsystem_unregister(struct target_subsystem *subsystem);

/* A controller keeps the memory of a subsystem that has been deleted. */
void subsystem_drop_reference(struct target_subsystem *subsystem);

/* NULL if the subsystem does not list it. `allow_any_host` has no bearing. */
struct target_allowed_host *target_subsystem_find_host(const struct target_subsystem *subsystem,
						       const char *host_nqn);

/* Whether that host may connect from the queue's address. */
bool subsystem_allows_host(const struct target_subsystem *subsystem, const char *host_nqn,
			   const struct target_queue *queue);

/* True even if its key has been removed from the keyring: then nobody gets in. */
bool host_must_authenticate(const struct target_subsystem *subsystem, const char *host_nqn);
