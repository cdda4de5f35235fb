/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The least of asymmetric namespace access: one group, always optimized. The Linux target always
 * reports ANA, and a Linux host that has seen that cannot reconnect to the subsystem without it.
 */
#include "nvme/target/controller.h"

#define ONLY_GROUP 1
#define TRANSITION_SECONDS 10	 /* there is no transition, but the field may not be zero */
#define LOG_GROUPS_ONLY (1 << 8) /* in dword 10 */

uint32_t ana_group(const struct target_subsystem *subsystem)
{
	return subsystem->reports_ana ? ONLY_GROUP : 0;
}

void ana_describe_controller(const struct target_subsystem *subsystem, struct nvme_id_ctrl *id)
{
	if (!subsystem->reports_ana)
		return;
	id->cmic |= NVME_CTRL_CMIC_MULTI_ANA_REPORTING;
	id->anatt = TRANSITION_SECONDS;
	id->anacap = NVME_CTRL_ANACAP_OPT; /* with GRPID_NO_CHG, nvme-cli reads no NSIDs */
	id->anagrpmax = ONLY_GROUP;
	id->nanagrpid = 1;
	id->mnan = subsystem->max_namespaces;
}

nvme_status_t ana_log_write(struct target_request *request, struct log_window *window)
{
	const struct target_subsystem *subsystem = request->queue->controller->subsystem;
	struct nvme_ana_log header = {.chgcnt = subsystem->namespace_changes, .ngrps = 1};
	struct nvme_ana_group_desc group = {.grpid = ONLY_GROUP, .state = NVME_ANA_STATE_OPTIMIZED};
	bool lists_namespaces = !(request->sqe.cdw10 & LOG_GROUPS_ONLY);

	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each && lists_namespaces;
	     each = target_subsystem_next_namespace(subsystem, each->nsid)) {
		size_t position = sizeof(header) + sizeof(group) + group.nnsids * sizeof(uint32_t);

		log_window_put(window, position, &each->nsid, sizeof(uint32_t));
		group.nnsids++;
	}
	log_window_put(window, 0, &header, sizeof(header));
	log_window_put(window, sizeof(header), &group, sizeof(group));
	/* Hosts size their reads by MNAN, and may read in parts. */
	window->page_size =
		sizeof(header) + sizeof(group) + subsystem->max_namespaces * sizeof(uint32_t);
	return NVME_SC_SUCCESS;
}
