/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a host has seen must be durable before the host can use it, or a restart could put other
 * data behind its disk. So Identify Namespace waits for the store whenever the host's record has a
 * namespace that is not stored yet.
 *
 * If the store fails or is stuck, the command fails without Do Not Retry. Linux then keeps the
 * disks that it has and makes no new one. An event has it scan again once the record is durable.
 */
#include "nvme/target/admin/identify_wait.h"

#include "nvme/support/clock.h"
#include "nvme/support/log.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/store.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/core/wait.h"
#include "nvme/target/records/known_hosts.h"

#define TIMEOUT_TICKS (30000 / TARGET_TICK_MS) /* Linux resets the controller after 60 s */
#define RETRY_DELAY SECOND

static const struct wait_reason store_sync = {
	.description = "an Identify is waiting for the state directory",
	.cancel = request_resume,
};

static bool has_gained_since(const struct target_controller *controller, uint64_t change)
{
	return controller->known_host && known_host_last_gain(controller->known_host) > change;
}

static bool must_wait(const struct target_controller *controller)
{
	const struct target_records *records = &controller->subsystem->target->records;

	return records->store && has_gained_since(controller, records->stored_change);
}

/*
 * Completes the requests whose records are covered by the changes up to `change`. `failure` says
 * why those could not be stored, and is NULL if they were.
 */
static void settle(struct target_records *records, uint64_t change, const char *failure)
{
	struct list settled;

	list_init(&settled);
	list_for_each_safe(struct target_request, request, &records->waiting_requests,
			   wait.in_list) {
		struct target_controller *controller = request->queue->controller;

		if (has_gained_since(controller, change))
			continue;
		list_remove(&request->wait.in_list);
		list_append(&settled, &request->wait.in_list);
		if (failure && !controller->has_missed_identify)
			log_error("%s: host %s gets no new disk until what it sees is stored: %s",
				  controller->subsystem->nqn, controller->host->nqn, failure);
		if (failure)
			controller->has_missed_identify = records->has_refused = true;
	}
	while (!list_is_empty(&settled))
		request_resume(list_first_waiting(&settled),
			       failure ? NVME_SC_INTERNAL : NVME_SC_SUCCESS);
}

static void start_sync(struct target *target);

static void synced(struct target_store_sync *sync, const struct error *error)
{
	struct target *target = container_of(sync, struct target, records.sync);
	struct target_records *records = &target->records;

	records->is_syncing = false;
	if (error)
		records->retry_at = target->now + RETRY_DELAY;
	else
		records->stored_change = records->syncing_change;
	settle(records, records->syncing_change, error ? error->text : NULL);
	if (!list_is_empty(&records->waiting_requests))
		start_sync(target);
}

static void start_sync(struct target *target)
{
	struct target_records *records = &target->records;

	if (records->is_syncing)
		return;
	known_hosts_put_changed(target);
	records->is_syncing = true;
	records->syncing_change = records->last_change;
	records->sync_ticks = 0;
	records->sync.done = synced;
	records->store->sync(records->store, &records->sync);
}

nvme_status_t identify_await_store(struct target_request *request)
{
	if (!must_wait(request->queue->controller))
		return NVME_SC_SUCCESS;
	request_wait(request, &store_sync, &request->queue->target->records.waiting_requests,
		     request_complete);
	start_sync(request->queue->target);
	return STATUS_PENDING;
}

static void invite_rescans(struct target *target)
{
	struct target_records *records = &target->records;

	records->has_refused = false;
	list_for_each_safe(struct target_controller, controller, &target->controllers, in_target) {
		if (!controller->has_missed_identify)
			continue;
		if (must_wait(controller)) {
			records->has_refused = true;
			continue;
		}
		controller->has_missed_identify = false;
		for (const struct target_namespace *each = controller_next_namespace(controller, 0);
		     each; each = controller_next_namespace(controller, each->nsid))
			events_add_changed_nsid(controller, each->nsid);
		events_raise(controller, EVENT_NAMESPACE_CHANGED);
	}
	if (records->has_refused && target->now >= records->retry_at)
		start_sync(target);
}

void identify_wait_tick(struct target *target)
{
	struct target_records *records = &target->records;

	known_hosts_put_changed(target);
	if (records->has_refused)
		invite_rescans(target);
	if (!list_is_empty(&records->waiting_requests) && ++records->sync_ticks >= TIMEOUT_TICKS)
		settle(records, records->last_change,
		       "that takes too long; check the disk of the state directory");
}
