/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Asymmetric namespace access. A namespace is in one group, a listener has a state for each group,
 * and a controller takes its states from the listener that its admin queue came in by.
 */
#include "nvme/support/error.h"
#include "nvme/target/access.h"
#include "nvme/target/access_change.h"
#include "nvme/target/admin/ns_visibility.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/listener.h"

#include <errno.h>
#include <string.h>

static const struct {
	const char *spdk, *nvmet;
} state_names[] = {
	[NVME_ANA_STATE_OPTIMIZED] = {"optimized", "optimized"},
	[NVME_ANA_STATE_NONOPTIMIZED] = {"non_optimized", "non-optimized"},
	[NVME_ANA_STATE_INACCESSIBLE] = {"inaccessible", "inaccessible"},
	[NVME_ANA_STATE_PERSISTENT_LOSS] = {"persistent_loss", "persistent-loss"},
	[NVME_ANA_STATE_CHANGE] = {"change", "change"},
};

const char *ana_state_name(enum nvme_ana_state state)
{
	return state_names[state].spdk;
}

int ana_state_parse(const char *name, enum nvme_ana_state *state, struct error *error)
{
	for (size_t i = 0; i < ARRAY_SIZE(state_names); i++) {
		if (state_names[i].spdk && (strcasecmp(name, state_names[i].spdk) == 0 ||
					    strcasecmp(name, state_names[i].nvmet) == 0)) {
			*state = i;
			return 0;
		}
	}
	return error_set(error, -EINVAL,
			 "\"%.40s\" is no ANA state; use optimized, non_optimized, inaccessible, "
			 "persistent_loss or change",
			 name);
}

int ana_check_group(const struct target_subsystem *subsystem, uint32_t group, struct error *error)
{
	if (!subsystem->reports_ana)
		return error_set(error, -EINVAL,
				 "subsystem %s does not report ANA; create it with ana_reporting",
				 subsystem->nqn);
	if (group > subsystem->ana_group_count)
		return error_set(error, -EINVAL,
				 "anagrpid: subsystem %s has no ANA group %u; use 1 to %u",
				 subsystem->nqn, group, subsystem->ana_group_count);
	return 0;
}

int target_listener_set_ana_state(struct target_subsystem *subsystem,
				  const struct target_address *address, uint32_t group,
				  enum nvme_ana_state state, struct access_change *change,
				  struct error *error)
{
	struct target_listener *listener = subsystem_find_listener(subsystem, address, error);

	if (!listener || ana_check_group(subsystem, group, error))
		return error->code;
	if (group)
		listener->ana_states[group - 1] = state;
	else
		memset(listener->ana_states, state, subsystem->ana_group_count);
	ns_visibility_update_paths(subsystem, listener);
	access_change_finish(
		change,
		(struct access_scope){subsystem, .ana_group = group, .port_id = listener->port_id},
		!ns_state_is_usable(state));
	return 0;
}

int target_namespace_set_ana_group(struct target_subsystem *subsystem, uint32_t nsid,
				   uint32_t group, struct access_change *change,
				   struct error *error)
{
	struct target_namespace *namespace = access_find_namespace(subsystem, nsid, error);

	if (!namespace || ana_check_group(subsystem, group, error))
		return error->code;

	uint32_t old_group = namespace->ana_group;

	if (group && group != old_group) {
		namespace->ana_group = group;
		ns_visibility_update_group(namespace, old_group);
	}
	access_change_finish(change, (struct access_scope){subsystem, .nsid = nsid}, true);
	return 0;
}
