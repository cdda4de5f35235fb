/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * NVMe/TCP gives a target no way to ask a host whether it still has a controller. So the check
 * passes in either of two ways:
 *
 *   - A queue completes more commands than it holds, so the host has read an answer.
 *   - Something arrives on a queue, and the queue is still open GRACE later. What a closed socket
 *     had left to send is followed by its FIN, and our acknowledgement of a stray segment draws a
 *     reset.
 */
#include "nvme/target/ordering/liveness_check.h"

#include "nvme/support/clock.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"

#define GRACE (500 * MILLISECOND) /* a delayed acknowledgement and one retransmission */

static bool can_show_liveness(const struct target_queue *queue)
{
	return queue->attached && target_queue_is_ready(queue);
}

/* The admin queue, and then the I/O queues. */
static struct target_queue *next_queue(const struct target_controller *controller,
				       const struct target_queue *queue)
{
	struct list *next = queue->qid ? queue->in_controller.next : controller->io_queues.next;

	return next == &controller->io_queues
		       ? NULL
		       : container_of(next, struct target_queue, in_controller);
}

#define for_each_queue_of(controller)                                                              \
	for (struct target_queue *queue = (controller)->admin_queue; queue;                        \
	     queue = next_queue(controller, queue))

bool liveness_check_is_needed(const struct target_controller *controller)
{
	list_for_each(struct target_queue, queue, &controller->io_queues, in_controller) {
		if (can_show_liveness(queue))
			return true;
	}
	return false;
}

/* A queue that has left input unread may find old commands there, and miss the FIN behind them. */
static bool has_paused(const struct target_queue *queue)
{
	uint64_t pauses = counter_read(&queue->input_pauses);

	return pauses != queue->liveness.input_pauses || pauses % 2;
}

/* After a pause, arrivals count as evidence again only once a whole tick has passed without one. */
static void discount_backlog(struct target_queue *queue)
{
	bool paused = has_paused(queue);

	if (!paused && !queue->liveness.reads_backlog)
		return;
	if (paused)
		queue->liveness.input_pauses = counter_read(&queue->input_pauses);
	queue->liveness.arrivals = counter_read(&queue->arrivals);
	queue->liveness.heard_at = 0;
	queue->liveness.reads_backlog = paused;
}

static bool is_heard(const struct target_queue *queue)
{
	return can_show_liveness(queue) &&
	       counter_read(&queue->arrivals) != queue->liveness.arrivals && !has_paused(queue) &&
	       !queue->liveness.reads_backlog;
}

bool liveness_check_has_evidence(const struct target_controller *controller)
{
	for_each_queue_of(controller) {
		if (is_heard(queue))
			return true;
	}
	return false;
}

bool liveness_check_is_passed(const struct target_controller *controller)
{
	for_each_queue_of(controller) {
		const struct queue_liveness *liveness = &queue->liveness;

		if (can_show_liveness(queue) &&
		    counter_read(&queue->completions) - liveness->completions > queue->entries)
			return true;
		if (is_heard(queue) && liveness->heard_at &&
		    target_heard_until(controller->subsystem->target) >= liveness->heard_at + GRACE)
			return true;
	}
	return false;
}

void liveness_check_start(struct target_controller *controller)
{
	controller->stale.checked_after = controller->host->last_serial;
	for_each_queue_of(controller) {
		queue->liveness = (struct queue_liveness){
			.arrivals = counter_read(&queue->arrivals),
			.completions = counter_read(&queue->completions),
			.input_pauses = counter_read(&queue->input_pauses),
		};
	}
}

/*
 * Hosts send Keep Alive every half timeout, and give up a whole timeout after one that gets no
 * answer. So three quarters is late, yet before any failover.
 */
uint64_t liveness_check_overdue_at(const struct target_controller *controller)
{
	uint64_t keep_alive = controller->features.keep_alive_ms * MILLISECOND;

	if (!keep_alive || controller->stale.is_overdue)
		return NEVER;
	return controller->stale.last_arrival_at + keep_alive / 4 * 3;
}

/* Goes by arrivals, not completions: a slow backend completes commands during a partition too. */
bool liveness_check_tick(struct target_controller *controller, uint64_t now)
{
	struct stale_check *stale = &controller->stale;
	bool is_quiet = true;

	for_each_queue_of(controller) {
		uint64_t arrivals = counter_read(&queue->arrivals);

		if (can_show_liveness(queue) && arrivals != queue->arrivals_seen) {
			stale->last_arrival_at = now;
			stale->is_overdue = false;
		}
		discount_backlog(queue);
		if (arrivals != queue->arrivals_seen || queue->liveness.reads_backlog)
			is_quiet = false;
		queue->arrivals_seen = arrivals;
		if (stale->checked_after && !queue->liveness.heard_at && is_heard(queue))
			queue->liveness.heard_at = now;
	}
	if (now > liveness_check_overdue_at(controller)) {
		stale->is_overdue = true;
		stale->alive_after = 0;
		liveness_check_start(controller);
	}
	return is_quiet && !(stale->checked_after && liveness_check_has_evidence(controller));
}
