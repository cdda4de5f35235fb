/* SPDX-License-Identifier: BSD-3-Clause */
/* Reservations on the admin queue: notifications, their log page, and the two features. */
#include "nvme/target/controller.h"

/* A notification's type is also its bit in the mask. */
#define ALL_NOTICES                                                                                \
	(NVME_FEAT_RESV_NOTIFY_REGPRE | NVME_FEAT_RESV_NOTIFY_RESREL | NVME_FEAT_RESV_NOTIFY_RESPRE)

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

/* The first namespace above `after` that the command names and that has reservations, or NULL. */
static struct namespace_state *next_named(const struct target_request *request, uint32_t after)
{
	uint32_t named = request->sqe.nsid;
	uint32_t first = named == NVME_NSID_ALL ? 1 : named;
	uint32_t last = MIN(named, request->queue->controller->subsystem->highest_nsid);

	for (uint32_t nsid = MAX(first, after + 1); nsid <= last; nsid++) {
		const struct target_namespace *found =
			controller_find_namespace(request->queue->controller, nsid);

		if (found && !found->is_shared)
			return namespace_state(found);
	}
	return NULL;
}

static nvme_status_t get_feature(struct target_request *request,
				 const struct controller_features *values,
				 uint32_t (*value_of)(const struct namespace_state *state))
{
	const struct namespace_state *state = next_named(request, 0);
	bool wants_current = values == &request->queue->controller->features;

	if (request->sqe.nsid == NVME_NSID_ALL)
		return REFUSED(NVME_SC_INVALID_FIELD);
	if (!state)
		return refuse_nsid(request);
	request->cqe.result = wants_current ? value_of(state) : 0;
	return NVME_SC_SUCCESS;
}

static nvme_status_t check_named(const struct target_request *request)
{
	if (request->sqe.nsid != NVME_NSID_ALL && !next_named(request, 0))
		return refuse_nsid(request);
	return NVME_SC_SUCCESS;
}

static uint32_t mask_of(const struct namespace_state *state)
{
	return state->reservations.masked_notices;
}

nvme_status_t reservation_mask_get(struct target_request *request,
				   const struct controller_features *values)
{
	return get_feature(request, values, mask_of);
}

nvme_status_t reservation_mask_set(struct target_request *request,
				   struct controller_features *values)
{
	(void)values;
	for (struct namespace_state *state = next_named(request, 0); state;
	     state = next_named(request, state->namespace.nsid))
		state->reservations.masked_notices = request->sqe.cdw11 & ALL_NOTICES;
	return check_named(request);
}

static uint32_t persistence_of(const struct namespace_state *state)
{
	return reservations_table(state)->persists;
}

nvme_status_t reservation_persistence_get(struct target_request *request,
					  const struct controller_features *values)
{
	return get_feature(request, values, persistence_of);
}

/* Goes from one namespace to the next, and ends at the first failure. */
static void set_next_persistence(struct target_request *request, nvme_status_t status)
{
	struct namespace_state *next = status ? NULL : next_named(request, request->progress.step);
	const struct reservation_action action = {
		.sender = reservation_host_of(request->queue->controller),
		.persistence = NVME_GET(request->sqe.cdw11, FEAT_RP_PTPL)
				       ? NVME_RESERVATION_CPTPL_PERSIST
				       : NVME_RESERVATION_CPTPL_CLEAR,
	};

	if (!next) {
		request_resume(request, status);
		return;
	}
	request->progress.step = next->namespace.nsid;
	reservation_change_start(request, next, action, set_next_persistence);
}

nvme_status_t reservation_persistence_set(struct target_request *request,
					  struct controller_features *values)
{
	(void)values;
	if (!next_named(request, 0))
		return check_named(request);
	request->progress.step = 0;
	request_wait(request, &reservation_change_wait, NULL, request_complete);
	set_next_persistence(request, NVME_SC_SUCCESS);
	return STATUS_PENDING;
}
