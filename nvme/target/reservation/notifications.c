/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/reservation/notifications.h"

#include "nvme/target/core/controller.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/log_window.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/reservation/reservations.h"
#include "nvme/target/reservation/table.h"

#include <string.h>

static void notify(struct target_controller *controller, uint32_t nsid, uint8_t type)
{
	struct reservation_log *log = &controller->events.reservation_log;

	if (log->count < RESERVATION_LOG_ENTRIES)
		log->entries[log->count++] =
			(struct reservation_notification){.nsid = nsid, .type = type};
	/* When the log is full this leaves a gap, which tells the host how many it has missed. */
	log->entries[log->count - 1].number = ++log->last_number;
	events_raise(controller, EVENT_RESERVATION);
}

void reservations_notify(const struct namespace_state *state,
			 const struct reservation_table *before, struct reservation_host sender,
			 struct reservation_notices notices)
{
	const struct reservation_table *after = reservations_table(state);

	list_for_each_safe(struct target_controller, controller, &state->subsystem->controllers,
			   in_subsystem) {
		struct reservation_host host = reservation_host_of(controller);
		const struct registrant *registered = reservation_table_find(before, host);
		uint8_t type =
			reservation_table_find(after, host) ? notices.remaining : notices.removed;

		if (type && !(state->reservations.masked_notices & 1 << type) && registered &&
		    registered != reservation_table_find(before, sender) &&
		    controller_find_namespace(controller, state->namespace.nsid))
			notify(controller, state->namespace.nsid, type);
	}
}

/* Reading the start of the page takes the oldest notification out. */
nvme_status_t reservation_log_write(struct target_request *request, struct log_window *window)
{
	struct reservation_log *log = &request->queue->controller->events.reservation_log;
	struct nvme_resv_notification_log page = {0};

	if (log->count) {
		page.lpc = log->entries[0].number;
		page.rnlpt = log->entries[0].type;
		page.nsid = log->entries[0].nsid;
		page.nalp = log->count - 1;
	}
	if (log->count && window->offset == 0)
		memmove(log->entries, log->entries + 1, --log->count * sizeof(log->entries[0]));
	log_window_put(window, 0, &page, sizeof(page));
	return NVME_SC_SUCCESS;
}
