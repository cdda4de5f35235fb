/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/subsystem.h"

#include "nvme/target/core/nqn_tree.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/target.h"

#include <stdlib.h>
#include <string.h>

struct target_subsystem *target_find_subsystem(struct target *target, const char *nqn)
{
	return nqn_tree_find(&target->subsystems_by_nqn, nqn, struct target_subsystem);
}

bool subsystem_register(struct target_subsystem *subsystem)
{
	struct target *target = subsystem->target;

	if (!nqn_tree_add(&target->subsystems_by_nqn, subsystem->nqn))
		return false;
	list_append(&target->subsystems, &subsystem->in_target);
	target->subsystem_count++;
	return true;
}

void subsystem_unregister(struct target_subsystem *subsystem)
{
	nqn_tree_remove(&subsystem->target->subsystems_by_nqn, subsystem->nqn);
	list_remove(&subsystem->in_target);
	subsystem->target->subsystem_count--;
}

void subsystem_drop_reference(struct target_subsystem *subsystem)
{
	if (--subsystem->references)
		return;
	free(subsystem->namespaces);
	free(subsystem);
}

struct target_allowed_host *target_subsystem_find_host(const struct target_subsystem *subsystem,
						       const char *host_nqn)
{
	return nqn_tree_find(&subsystem->allowed_hosts_by_nqn, host_nqn,
			     struct target_allowed_host);
}

static bool first_address_admits(const struct target_subsystem *subsystem,
				 const struct target_queue *queue)
{
	return subsystem->admits_first_address &&
	       (!*subsystem->first_address ||
		strcmp(subsystem->first_address, queue->peer_address.host) == 0);
}

bool subsystem_allows_host(const struct target_subsystem *subsystem, const char *host_nqn,
			   const struct target_queue *queue)
{
	return subsystem->allow_any_host || target_subsystem_find_host(subsystem, host_nqn) ||
	       first_address_admits(subsystem, queue);
}

bool host_must_authenticate(const struct target_subsystem *subsystem, const char *host_nqn)
{
	const struct target_allowed_host *host = target_subsystem_find_host(subsystem, host_nqn);

	return host && host->host_key;
}
