/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/reservation/features.h"

#include "nvme/target/core/controller.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/wait.h"
#include "nvme/target/reservation/changes.h"
#include "nvme/target/reservation/reservations.h"

/* A notification's type is also its bit in the mask. */
#define ALL_NOTICES                                                                                \
	(NVME_FEAT_RESV_NOTIFY_REGPRE | NVME_FEAT_RESV_NOTIFY_RESREL | NVME_FEAT_RESV_NOTIFY_RESPRE)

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
