/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/controller_namespaces.h"

#include "nvme/target/core/controller.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/subsystem.h"

uint32_t reported_ana_group_count(const struct target_subsystem *subsystem)
{
	return subsystem->reports_ana ? subsystem->ana_group_count + 1 : 0;
}

uint32_t reported_ana_group(const struct target_namespace *namespace)
{
	return namespace_lacks_device(namespace)
		       ? reported_ana_group_count(namespace_state(namespace)->subsystem)
		       : namespace->ana_group;
}

const struct target_namespace *controller_find_namespace(const struct target_controller *controller,
							 uint32_t nsid)
{
	const struct target_subsystem *subsystem = controller->subsystem;

	if (nsid - 1 >= subsystem->max_namespaces ||
	    controller_ns_state(controller, nsid) == NS_HIDDEN)
		return NULL;
	return atomic_load_explicit(&subsystem->namespaces[nsid - 1], memory_order_acquire);
}

const struct target_namespace *controller_next_namespace(const struct target_controller *controller,
							 uint32_t nsid)
{
	while (nsid < controller->subsystem->highest_nsid) {
		const struct target_namespace *namespace =
			controller_find_namespace(controller, ++nsid);

		if (namespace)
			return namespace;
	}
	return NULL;
}

/* These lack Do Not Retry, which would keep a host from trying its other paths. */
nvme_status_t ana_state_status(uint8_t state)
{
	switch (state) {
	case NVME_ANA_STATE_INACCESSIBLE:
		return NVME_STATUS(NVME_SCT_PATH, NVME_SC_ANA_INACCESSIBLE);
	case NVME_ANA_STATE_PERSISTENT_LOSS:
		return NVME_STATUS(NVME_SCT_PATH, NVME_SC_ANA_PERSISTENT_LOSS);
	case NVME_ANA_STATE_CHANGE:
		return NVME_STATUS(NVME_SCT_PATH, NVME_SC_ANA_TRANSITION);
	default:
		return NVME_SC_SUCCESS;
	}
}

nvme_status_t check_admin_access(const struct target_request *request)
{
	const struct target_controller *controller = request->queue->controller;
	uint32_t nsid = request->sqe.nsid;
	nvme_status_t refusal = NVME_SC_SUCCESS;

	if (nsid != NVME_NSID_ALL)
		return controller_find_namespace(controller, nsid)
			       ? ana_state_status(controller_ns_state(controller, nsid))
			       : refuse_nsid(request);
	for (nsid = 1; nsid <= controller->subsystem->highest_nsid && !refusal; nsid++)
		refusal = ana_state_status(controller_ns_state(controller, nsid));
	return refusal;
}
