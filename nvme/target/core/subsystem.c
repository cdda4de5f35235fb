/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/subsystem.h"

#include "nvme/target/core/queue.h"
#include "nvme/target/core/target.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

/* The tree's keys are the subsystems' `nqn` arrays. */
static int compare_nqns(const void *left, const void *right)
{
	return strcmp(left, right);
}

struct target_subsystem *target_find_subsystem(struct target *target, const char *nqn)
{
	char **found = tfind(nqn, &target->subsystems_by_nqn, compare_nqns);

	return found ? container_of(*found, struct target_subsystem, nqn) : NULL;
}

bool subsystem_register(struct target_subsystem *subsystem)
{
	struct target *target = subsystem->target;

	if (!tsearch(subsystem->nqn, &target->subsystems_by_nqn, compare_nqns))
		return false;
	list_append(&target->subsystems, &subsystem->in_target);
	target->subsystem_count++;
	return true;
}

void subsystem_unregister(struct target_subsystem *subsystem)
{
	tdelete(subsystem->nqn, &subsystem->target->subsystems_by_nqn, compare_nqns);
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
	list_for_each(struct target_allowed_host, host, &subsystem->allowed_hosts, in_subsystem) {
		if (strcmp(host->nqn, host_nqn) == 0)
			return host;
	}
	return NULL;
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
