/* SPDX-License-Identifier: BSD-3-Clause */
/* Which hosts must authenticate, and how. All for the control thread. */
#pragma once

#include "nvme/auth/keyring.h"
#include "nvme/target/queue.h"

struct keyring *target_keyring(struct target *target);

/* What hosts may choose from, in transactions that have yet to start. At first, everything. */
struct dhchap_algorithms *target_dhchap_algorithms(struct target *target);

/* NULL if the subsystem does not list it. `allow_any_host` has no bearing. */
struct target_allowed_host *target_subsystem_find_host(const struct target_subsystem *subsystem,
						       const char *host_nqn);

/* Either may be NULL. After a host's first key, call target_enforce_access(). */
void target_host_set_keys(struct target_allowed_host *host, struct keyring_key *host_key,
			  struct keyring_key *controller_key);

/* In SPDK's words. */
struct authentication_summary {
	const char *state, *digest, *group;
};

/* Returns false if the queue has had nothing to do with authentication. */
bool target_queue_describe_authentication(const struct target_queue *queue,
					  struct authentication_summary *summary);
