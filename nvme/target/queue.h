/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a transport sees of the target: queues and requests, which it embeds in its own objects.
 *
 * A queue starts on the control thread, where its Connect runs. Admin and discovery queues stay.
 * When a completion finds an I/O queue ready (see target_queue_is_ready), the transport takes the
 * queue to a worker before it executes anything else on it. The end of every queue is:
 *
 *   its own thread:  target_queue_stop(), after which `drained` is called
 *   control thread:  target_queue_detach() at once, and target_queue_release() after `drained`
 */
#pragma once

#include "nvme/target/core/command.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/wait.h"
#include "nvme/target/nvm/rate_limit.h"
#include "nvme/target/ordering/controller_watch.h"
#include "nvme/target/ordering/write_hold.h"
#include "nvme/target/target.h"

struct target;
struct target_thread;

/* On the control thread, once the transport has set the first five fields and zeroed the rest. */
void target_queue_init(struct target_queue *queue, struct target *target);

/* On the worker that takes over an I/O queue, while no request is executing but `movable` ones. */
void target_queue_set_thread(struct target_queue *queue, struct target_thread *thread);

/*
 * Optional: a queue may also change workers while `movable` requests are executing, and no others.
 * Their waits go with the queue. Call this on the old worker.
 */
void target_queue_leave_thread(struct target_queue *queue);

/* For users: what a request that cannot move is waiting for. NULL if all such are in a backend. */
const char *target_queue_describe_wait(const struct target_queue *queue);

/* Whether some `movable` requests wait for the target's own sake, and not for their host. */
static inline bool target_queue_holds_writes(const struct target_queue *queue)
{
	return !list_is_empty(&queue->held_writes);
}

/*
 * On the queue's thread. Nothing more starts, and requests that only wait (for an event, say)
 * complete as aborted. Those in a backend run to their end; then `drained` is called. The
 * transport just forgets requests that it has prepared and not executed.
 */
void target_queue_stop(struct target_queue *queue);

/* On the queue's thread: the transport starts or stops leaving what the host has sent unread. */
static inline void target_queue_pause_input(struct target_queue *queue, bool is_paused)
{
	counter_add(&queue->input_pauses,
		    counter_read(&queue->input_pauses) % 2 == is_paused ? 2 : 1);
	watch_note_input(queue);
}

/* Frees the queue id. For an admin queue, ends the controller and disconnects its I/O queues. */
void target_queue_detach(struct target_queue *queue);

/* The target's last look at the queue. */
void target_queue_release(struct target_queue *queue);

/* Who is on a connected queue, until it is released. For the control thread, or the queue's. */
struct target_queue_identity {
	const char *subsystem_nqn;
	const char *host_nqn;
	uint16_t cntlid;
};
struct target_queue_identity target_queue_identify(const struct target_queue *queue);

struct target_controller_summary {
	uint16_t cntlid;
	const char *host_nqn;
	const uint8_t *host_id;
	unsigned io_queue_count;
};
void target_subsystem_visit_controllers(
	const struct target_subsystem *subsystem,
	void (*visit)(void *context, const struct target_controller_summary *summary),
	void *context);

/* A key for the host of a ready queue. All of its I/O queues have the same, in any subsystem. */
static inline uintptr_t target_queue_host(const struct target_queue *queue)
{
	return queue->qid ? (uintptr_t)queue->counted_host : (uintptr_t)queue->host;
}

/*
 * An even key for what the command will wait for once it has its data: its device, or the drive or
 * remote controller that has it. A command for no device, a reservation command, or a write that
 * may be held has its own controller's.
 */
static inline uintptr_t target_queue_device(const struct target_queue *queue,
					    const struct nvme_sqe *sqe)
{
	const struct target_namespace *namespace =
		likely(queue->thread) ? queue_find_namespace(queue, sqe->nsid) : NULL;

	if (unlikely(!namespace ||
		     !ns_state_is_usable(controller_ns_state(queue->controller, sqe->nsid)) ||
		     is_reservation_command(sqe->opcode) ||
		     (host_write_holds(queue->host) && sqe->opcode != nvme_cmd_read)))
		return (uintptr_t)queue->controller;

	const struct bdev *bdev = namespace->bdev;

	return bdev->drive_nsid ? (uintptr_t)bdev->source << 1 : (uintptr_t)bdev;
}

/*
 * Checks a command before any data moves, `length` included: on success that is at most the
 * max_io_size of the queue's `limits`, which a Connect may raise. Holds nothing, and never
 * completes the request.
 *
 * Prepare every command, in the order of arrival, since that pairs fused commands. Half of a pair
 * completes only when the other has been executed or has failed too. So a second half must not wait
 * for buffers that first halves hold.
 */
nvme_status_t target_request_prepare(struct target_request *request);

/*
 * Optional, between preparing and executing: lets a request wait for its rate limit before it has a
 * buffer. `data` is NULL or holds the host's. After true, `resume` is called on the queue's thread,
 * unless the queue stops first: with 0 to go on, or with a status to fail the request with.
 */
static inline bool target_request_defer(struct target_request *request, request_resume_t *resume)
{
	return unlikely(request->is_rate_limited) && rate_limit_defer(request, resume);
}

/* Runs a prepared request. `data` has `length` bytes: the host's, or room for the answer. */
void target_request_execute(struct target_request *request);

/* Completes a request that will not be executed. */
void target_request_fail(struct target_request *request, nvme_status_t status);
