/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Carries a queue and its waiting requests to a successor. An admin queue takes its controller
 * along. All of this is for the control thread, while the queue is on no other.
 */
#pragma once

#include "nvme/parcel/parcel.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/request.h"

/* False if it has yet to authenticate, or its Connect waits. One that is ready always can. */
bool target_queue_can_be_saved(const struct target_queue *queue);

/* Whether all that is under way on it only waits, and can be started again. */
static inline bool target_queue_is_at_rest(const struct target_queue *queue)
{
	return queue->references == counter_read(&queue->cancellable_waits);
}

void target_queue_save(const struct target_queue *queue, struct parcel *parcel);

/* After target_load() and target_queue_init(). An I/O queue comes after its admin queue. */
int target_queue_load(struct target_queue *queue, struct parcel_node *saved, struct error *error);

/*
 * A request that has been prepared, and has had no effect yet. It is loaded as prepared, so the
 * transport only has to execute it. Its data, and the pointers between fused halves, are the
 * transport's to carry.
 */
void target_request_save(const struct target_request *request, struct parcel *parcel);
void target_request_load(struct target_request *request, struct parcel_node *saved);

/* An Asynchronous Event Request that was executed waits again, and is no new sign of life. */
bool target_request_awaits_event(const struct target_request *request);
void target_request_await_event_again(struct target_request *request);

void target_address_save(const struct target_address *address, const char *name,
			 struct parcel *parcel);
struct target_address target_address_load(struct parcel_node *saved, const char *name);
