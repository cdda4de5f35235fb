/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A host's record must be durable before the host can use what it says, so Identify waits for the
 * store. It goes on if the store fails or is stuck: that must not take every host's disks away.
 */
#include "nvme/support/log.h"
#include "nvme/target/controller.h"

#define PATIENCE_TICKS (5000 / TARGET_TICK_MS)

static bool must_wait(const struct target_request *request)
{
	const struct known_host *host = request->queue->controller->known_host;
	const struct target_records *records = &request->queue->target->records;

	return host && records->store && known_host_last_change(host) > records->settled_change;
}

static struct target_request *first_of(struct list *requests)
{
	return list_first(requests, struct target_request, waiting);
}

static void settle(struct target_records *records, uint64_t change)
{
	struct list settled;

	records->settled_change = MAX(records->settled_change, change);
	list_init(&settled);
	list_for_each_safe(struct target_request, request, &records->waiting_requests, waiting) {
		if (!must_wait(request)) {
			list_remove(&request->waiting);
			list_append(&settled, &request->waiting);
		}
	}
	while (!list_is_empty(&settled))
		request_complete_waiting(first_of(&settled), NVME_SC_SUCCESS);
}

static void start_sync(struct target *target);

static void synced(struct target_store_sync *sync, const struct error *error)
{
	struct target *target = container_of(sync, struct target, records.sync);
	struct target_records *records = &target->records;

	if (error)
		log_error("cannot store which namespaces hosts have seen; trying again: %s",
			  error->text);
	records->is_syncing = false;
	settle(records, records->syncing_change);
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
	if (!must_wait(request))
		return NVME_SC_SUCCESS;
	queue_take_reference(request->queue);
	list_append(&request->queue->target->records.waiting_requests, &request->waiting);
	start_sync(request->queue->target);
	return STATUS_PENDING;
}

void identify_abort_waiting(const struct target_queue *admin_queue)
{
	list_for_each_safe(struct target_request, request,
			   &admin_queue->target->records.waiting_requests, waiting) {
		if (request->queue == admin_queue)
			request_complete_waiting(request, NVME_SC_ABORT_QUEUE);
	}
}

void identify_wait_tick(struct target *target)
{
	struct target_records *records = &target->records;

	known_hosts_put_changed(target);
	if (list_is_empty(&records->waiting_requests) || ++records->sync_ticks < PATIENCE_TICKS)
		return;
	log_error("storing which namespaces hosts have seen takes too long, so they go on without; "
		  "check the disk of the state directory");
	settle(records, records->last_change);
}
