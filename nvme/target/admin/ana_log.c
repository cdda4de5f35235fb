/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/admin/ana_log.h"

#include "nvme/support/log.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/log_window.h"
#include "nvme/target/core/subsystem.h"

#include <stdlib.h>

#define TRANSITION_SECONDS 10
#define SPDK_DEFAULT_MAX_IO_SIZE (128 * KIB)
#define LOG_GROUPS_ONLY (NVME_LOG_ANA_LSP_RGO_GROUPS_ONLY << 8) /* in dword 10 */

/*
 * The most groups that the log can list. With a group for each NSID, as SPDK has it, a pending
 * namespace leaves its own group empty, so the group for pending namespaces needs no extra room.
 */
static uint32_t groups_at_once(const struct target_subsystem *subsystem)
{
	return subsystem->ana_group_count + subsystem->has_default_ana_group;
}

/* Hosts size their reads by NANAGRPID and MNAN, whatever is in use. */
static size_t largest_log_size(const struct target_subsystem *subsystem)
{
	return sizeof(struct nvme_ana_log) +
	       groups_at_once(subsystem) * sizeof(struct nvme_ana_group_desc) +
	       subsystem->max_namespaces * sizeof(uint32_t);
}

uint32_t ana_transfer_size(const struct target_subsystem *subsystem,
			   const struct target_limits *limits)
{
	size_t needed = round_up_to_power_of_two(largest_log_size(subsystem));

	/* Saved files state SPDK's default unasked. Whoever set less wants small transfers. */
	if (!subsystem->reports_ana || needed > BDEV_MAX_IO_SIZE ||
	    limits->max_io_size < SPDK_DEFAULT_MAX_IO_SIZE)
		return limits->max_io_size;
	return MAX(needed, limits->max_io_size);
}

bool ana_is_usable(const struct target_subsystem *subsystem, const struct target_limits *limits)
{
	return subsystem->reports_ana &&
	       largest_log_size(subsystem) <= ana_transfer_size(subsystem, limits);
}

void ana_describe_controller(const struct target_controller *controller, struct nvme_id_ctrl *id)
{
	const struct target_subsystem *subsystem = controller->subsystem;

	if (!subsystem->reports_ana)
		return;
	id->cmic |= NVME_CTRL_CMIC_MULTI_ANA_REPORTING;
	id->anatt = TRANSITION_SECONDS;
	id->anacap = NVME_CTRL_ANACAP_OPT | NVME_CTRL_ANACAP_NON_OPT |
		     NVME_CTRL_ANACAP_INACCESSIBLE | NVME_CTRL_ANACAP_PERSISTENT_LOSS |
		     NVME_CTRL_ANACAP_CHANGE;
	id->anagrpmax = reported_ana_group_count(subsystem);
	id->nanagrpid = groups_at_once(subsystem);
	id->mnan = subsystem->max_namespaces;
	if (!ana_is_usable(subsystem, controller->limits))
		log_warning("%s: Linux hosts will ignore ANA, as its log of %zu bytes does not fit "
			    "in one transfer; lower max_namespaces%s",
			    subsystem->nqn, largest_log_size(subsystem),
			    largest_log_size(subsystem) > BDEV_MAX_IO_SIZE
				    ? ""
				    : " or raise max_io_size");
}

/* A group's part of the log. */
struct group_place {
	uint32_t namespace_count;
	uint32_t next_position; /* of an NSID */
	uint8_t state;
};

static uint16_t put_descriptors(const struct target_controller *controller,
				struct group_place *places, bool lists_namespaces,
				struct log_window *window)
{
	uint32_t position = sizeof(struct nvme_ana_log);
	uint16_t count = 0;

	for (uint32_t i = 0; i < reported_ana_group_count(controller->subsystem); i++) {
		const struct nvme_ana_group_desc descriptor = {
			.grpid = i + 1,
			.nnsids = lists_namespaces ? places[i].namespace_count : 0,
			.chgcnt = controller->visibility.group_changed_at[i] +
				  1, /* 0 would mean none */
			.state = places[i].state,
		};

		if (!places[i].namespace_count)
			continue;
		log_window_put(window, position, &descriptor, sizeof(descriptor));
		places[i].next_position = position + sizeof(descriptor);
		position = places[i].next_position + descriptor.nnsids * sizeof(uint32_t);
		count++;
	}
	return count;
}

/* The groups in which the controller sees a namespace. Groups and NSIDs ascend, as hosts expect. */
nvme_status_t ana_log_write(struct target_request *request, struct log_window *window)
{
	struct target_controller *controller = request->queue->controller;
	struct group_place *places =
		calloc(MAX(reported_ana_group_count(controller->subsystem), 1), sizeof(*places));
	struct nvme_ana_log header = {.chgcnt = controller->visibility.change_count};
	bool lists_namespaces = !(request->sqe.cdw10 & LOG_GROUPS_ONLY);

	if (!places)
		return NVME_SC_INTERNAL;
	for (const struct target_namespace *each = controller_next_namespace(controller, 0); each;
	     each = controller_next_namespace(controller, each->nsid)) {
		struct group_place *place = &places[reported_ana_group(each) - 1];

		place->namespace_count++;
		place->state = controller_ns_state(controller, each->nsid);
	}
	header.ngrps = put_descriptors(controller, places, lists_namespaces, window);
	log_window_put(window, 0, &header, sizeof(header));
	for (const struct target_namespace *each = controller_next_namespace(controller, 0);
	     each && lists_namespaces; each = controller_next_namespace(controller, each->nsid)) {
		uint32_t *position = &places[reported_ana_group(each) - 1].next_position;

		log_window_put(window, *position, &each->nsid, sizeof(uint32_t));
		*position += sizeof(uint32_t);
	}
	free(places);
	window->page_size = largest_log_size(controller->subsystem);
	controller->visibility.has_read_log = true;
	controller->visibility.log_is_stale = false;
	controller->visibility.has_unread_state = false;
	return NVME_SC_SUCCESS;
}
