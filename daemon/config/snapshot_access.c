/* SPDX-License-Identifier: BSD-3-Clause */
/* The calls that restore ANA states and masks. */
#include "daemon/config/listeners.h"
#include "daemon/config/snapshot.h"
#include "nvme/target/access.h"

void snapshot_describe_viewers(const struct target_subsystem *subsystem,
			       const struct target_namespace *namespace, json_object *calls)
{
	list_for_each(struct namespace_viewer, viewer, &namespace->viewers, in_namespace) {
		json_object *params =
			snapshot_add_call(calls, "nvmf_ns_add_host", json_object_new_object());

		json_set_text(params, "nqn", subsystem->nqn);
		json_set_number(params, "nsid", namespace->nsid);
		json_set_text(params, "host", viewer->nqn);
	}
}

static enum nvme_ana_state commonest_state(const struct target_subsystem *subsystem,
					   const struct target_listener *listener)
{
	enum nvme_ana_state commonest = NVME_ANA_STATE_OPTIMIZED;
	uint32_t counts[NVME_ANA_STATE_CHANGE + 1] = {0};

	for (uint32_t i = 0; i < subsystem->ana_group_count; i++)
		if (++counts[listener->ana_states[i]] > counts[commonest])
			commonest = listener->ana_states[i];
	return commonest;
}

void snapshot_describe_listener(const struct target_subsystem *subsystem,
				const struct target_listener *listener, json_object *calls)
{
	enum nvme_ana_state commonest = commonest_state(subsystem, listener);
	json_object *params =
		snapshot_add_call(calls, "nvmf_subsystem_add_listener",
				  listener_params(subsystem->nqn, &listener->address));

	if (commonest != NVME_ANA_STATE_OPTIMIZED)
		json_set_text(params, "ana_state", ana_state_name(commonest));
	for (uint32_t i = 0; i < subsystem->ana_group_count; i++) {
		if (listener->ana_states[i] == commonest)
			continue;
		params = snapshot_add_call(calls, "nvmf_subsystem_listener_set_ana_state",
					   listener_params(subsystem->nqn, &listener->address));
		json_set_text(params, "ana_state", ana_state_name(listener->ana_states[i]));
		json_set_number(params, "anagrpid", i + 1);
	}
}
