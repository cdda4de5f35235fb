/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/events.h"

#include "nvme/target/core/controller.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/core/wait.h"
#include "nvmfx/cross_reset_wire.h"

#include <string.h>

static const struct event_kind {
	uint8_t type, information, log_id;
	uint32_t enable_bit; /* 0: always enabled */
} kinds[EVENT_COUNT] = {
	[EVENT_TEMPERATURE] = {NVME_AER_SMART, NVME_AER_SMART_TEMPERATURE_THRESHOLD,
			       NVME_LOG_LID_SMART, NVME_SMART_CRIT_TEMPERATURE},
	[EVENT_RESERVATION] = {NVME_AER_CSS, NVME_AER_CSS_NVM_RESERVATION, NVME_LOG_LID_RESERVATION,
			       0},
	[EVENT_NAMESPACE_CHANGED] = {NVME_AER_NOTICE, NVME_AER_NOTICE_NS_CHANGED,
				     NVME_LOG_LID_CHANGED_NS, NVME_CTRL_OAES_NA},
	[EVENT_ANA_CHANGED] = {NVME_AER_NOTICE, NVME_AER_NOTICE_ANA, NVME_LOG_LID_ANA,
			       NVME_CTRL_OAES_ANA},
	[EVENT_DISCOVERY_CHANGED] = {NVME_AER_NOTICE, NVME_AER_NOTICE_DISC_CHANGED,
				     NVME_LOG_LID_DISCOVER, NVME_CTRL_OAES_DL},
	[EVENT_CROSS_RESET_COMPLETED] = {NVME_AER_NOTICE, CROSS_RESET_NOTICE, CROSS_RESET_LOG_ID,
					 CROSS_RESET_NOTICE_BIT},
};

static const struct wait_reason next_event = {
	.description = "an Asynchronous Event Request is waiting for an event",
	.cancel = request_resume,
};

uint32_t events_supported(const struct target_controller *controller)
{
	if (controller->subsystem->is_discovery)
		return kinds[EVENT_DISCOVERY_CHANGED].enable_bit;
	return NVME_FEAT_AE_SMART_MASK | kinds[EVENT_NAMESPACE_CHANGED].enable_bit |
	       CROSS_RESET_NOTICE_BIT |
	       (controller->subsystem->reports_ana ? NVME_CTRL_OAES_ANA : 0);
}

/* The event makes the host rescan, which admin/stale_nsids.c waits for. */
static void note_host_will_rescan(struct target_controller *controller)
{
	for (uint32_t i = 0; i < controller->seen.count; i++) {
		if (controller->seen.entries[i].stage == SEEN_OMITTED)
			controller->seen.entries[i].stage = SEEN_NOTIFIED;
	}
}

static void report(struct controller_events *events, enum controller_event event,
		   struct target_request *request)
{
	const struct event_kind *kind = &kinds[event];

	events->pending[event] = false;
	events->masked[event] = true;
	if (event == EVENT_NAMESPACE_CHANGED)
		note_host_will_rescan(request->queue->controller);
	request->cqe.result = kind->type | kind->information << 8 | kind->log_id << 16;
}

static void answer(struct target_request *request, nvme_status_t status)
{
	request->queue->controller->events.request_count--;
	request_complete(request, status);
}

nvme_status_t events_request(struct target_request *request)
{
	struct controller_events *events = &request->queue->controller->events;

	if (events->request_count == CONTROLLER_MAX_EVENT_REQUESTS)
		return REFUSED_SPECIFIC(NVME_SC_ASYNC_LIMIT);
	for (enum controller_event event = 0; event < EVENT_COUNT; event++) {
		if (events->pending[event]) {
			report(events, event, request);
			return NVME_SC_SUCCESS;
		}
	}
	request_wait(request, &next_event, &events->requests, answer);
	events->request_count++;
	return STATUS_PENDING;
}

void events_raise(struct target_controller *controller, enum controller_event event)
{
	struct controller_events *events = &controller->events;

	if (!controller_is_operational(controller) || events->masked[event] ||
	    (kinds[event].enable_bit & ~controller->features.event_configuration))
		return;
	events->pending[event] = true;
	if (events->request_count) {
		report(events, event, list_first_waiting(&events->requests));
		request_resume(list_first_waiting(&events->requests), NVME_SC_SUCCESS);
	}
}

void events_reset(struct target_controller *controller)
{
	struct controller_events *events = &controller->events;

	memset(events->pending, 0, sizeof(events->pending));
	memset(events->masked, 0, sizeof(events->masked));
	events->changed_count = 0;
	events->reservation_log = (struct reservation_log){0};
}

void events_note_log_read(struct target_controller *controller, uint8_t log_id)
{
	struct controller_events *events = &controller->events;

	for (enum controller_event event = 0; event < EVENT_COUNT; event++) {
		if (kinds[event].log_id == log_id)
			events->pending[event] = events->masked[event] = false;
	}
	if (log_id == NVME_LOG_LID_CHANGED_NS)
		events->changed_count = 0;
}

void events_add_changed_nsid(struct target_controller *controller, uint32_t nsid)
{
	struct controller_events *events = &controller->events;
	uint32_t *nsids = events->changed_nsids;
	unsigned count = events->changed_count, place = 0;

	if (count > NVME_ID_NS_LIST_MAX)
		return;
	while (place < count && nsids[place] < nsid)
		place++;
	if (place < count && nsids[place] == nsid)
		return;
	if (events->changed_count++ == NVME_ID_NS_LIST_MAX)
		return;
	memmove(&nsids[place + 1], &nsids[place], (count - place) * sizeof(*nsids));
	nsids[place] = nsid;
}

void events_note_namespace_changed_for(struct target_controller *controller, uint32_t nsid)
{
	events_add_changed_nsid(controller, nsid);
	events_raise(controller, EVENT_NAMESPACE_CHANGED);
}

void events_note_namespace_changed(struct target_subsystem *subsystem, uint32_t nsid)
{
	list_for_each_safe(struct target_controller, controller, &subsystem->controllers,
			   in_subsystem) {
		if (controller_find_namespace(controller, nsid))
			events_note_namespace_changed_for(controller, nsid);
	}
}

void discovery_note_change(const struct target_subsystem *subsystem, const char *host_nqn)
{
	struct target *target = subsystem->target;

	target->discovery_generation++;
	list_for_each_safe(struct target_controller, controller, &target->discovery->controllers,
			   in_subsystem) {
		const char *nqn = controller->host->nqn;

		if (host_nqn ? strcmp(nqn, host_nqn) == 0
			     : subsystem_allows_host(subsystem, nqn, controller->admin_queue))
			events_raise(controller, EVENT_DISCOVERY_CHANGED);
	}
}
