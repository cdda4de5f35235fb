/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The one way in which a request waits.
 *
 * A request that cannot go on has a record of why, of the list that it is in, of how it resumes and
 * of how it is cancelled. Its queue lists all that wait. So Abort, the end of a queue and a move to
 * another worker need to know nothing of the reasons. Nor does the slow-command log: on a worker,
 * the end of a wait adds its time to the request's `waited`.
 *
 * All of this is for the queue's thread, unless it says otherwise.
 */
#pragma once

#include "nvme/support/mailbox.h"
#include "nvmfx/list.h"
#include "nvmfx/nvme_wire.h"

struct target_queue;
struct target_request;
struct target_thread;

/* With a status other than 0, the request must fail with it. */
typedef void request_resume_t(struct target_request *request, nvme_status_t status);

/* What users are told that a command's time went to. */
enum wait_cause {
	WAIT_ORDERING, /* other commands; that of any reason which names no cause */
	WAIT_NETWORK,
	WAIT_BUFFER,
	WAIT_RATE_LIMIT,
	WAIT_DEVICE, /* all the time in no other wait, so it is last and is never added up */
	WAIT_CAUSE_COUNT
};

struct wait_reason {
	const char *description; /* for users, as in "a command is waiting for a rate limit" */

	/*
	 * Ends the wait early, by way of request_resume(). A wait that has this holds nothing of
	 * its worker's, so it also moves with its queue. NULL where the wait must run to its end.
	 */
	request_resume_t *cancel;

	/* The transport has yet to execute the request, and drops it if the queue stops. */
	bool precedes_execution;

	/* The request only waits for the other half of its fused pair. */
	bool is_for_partner;

	enum wait_cause cause;
};

struct request_wait {
	const struct wait_reason *reason; /* NULL once the wait has ended */
	request_resume_t *resume;
	uint64_t since; /* on a worker; also of the wait for a write's data, which has no reason */
	struct list in_list; /* among those that wait for the same thing */
	struct list in_queue;

	/* For a request that waits for another thread. */
	struct message message;
	nvme_status_t status;
};

/*
 * Fills in the record alone, and links it before `place`, which may be NULL. The queue does not
 * learn of it, so this is for the wait for a buffer, which a transport ends itself.
 */
static inline void wait_record_start(struct request_wait *wait, const struct wait_reason *reason,
				     struct list *place, request_resume_t *resume)
{
	wait->reason = reason;
	wait->resume = resume;
	if (place)
		list_append(place, &wait->in_list);
	else
		list_init(&wait->in_list);
}

static inline void wait_record_end(struct request_wait *wait)
{
	wait->reason = NULL;
	list_remove(&wait->in_list);
}

#define list_first_waiting(list) list_first(list, struct target_request, wait.in_list)

/* Appends the request to `list`, which may be NULL. The wait holds a reference to the queue. */
void request_wait(struct target_request *request, const struct wait_reason *reason,
		  struct list *list, request_resume_t *resume);

/* Ends the wait and calls `resume`. Without a reference, the queue may not be used afterwards. */
void request_resume(struct target_request *request, nvme_status_t status);

/* Ends the wait without calling `resume`. The caller holds a reference to the queue. */
void request_stop_waiting(struct target_request *request);

/* These two take `wait.message`, in a wait that cannot be cancelled. Any thread may post it. */
void request_post_resume(struct target_request *request, nvme_status_t status);
struct target_request *request_of_message(struct message *message);

/* Cancels each wait that can be, oldest first. The caller holds a reference to the queue. */
void queue_cancel_waits(struct target_queue *queue, nvme_status_t status);

/* Returns whether a command with that identifier was waiting, and has been cancelled. */
bool queue_abort_waiting(struct target_queue *queue, uint16_t cid);

/* Tells a queue's new worker of the waits that came with it. Returns whether there are any. */
bool queue_bring_waits(struct target_queue *queue);

/* Calls `review`, under a reference, for each of the worker's queues that has cancellable waits. */
void thread_review_waits(struct target_thread *thread, void (*review)(struct target_queue *queue));
