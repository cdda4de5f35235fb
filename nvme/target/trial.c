/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Whether a host still has a controller that doubt.c suspects. NVMe/TCP gives a target no way to
 * ask, so a trial is passed in either of two ways:
 *
 *   - A queue completes more commands than it holds, so the host has read an answer.
 *   - Something arrives on a queue, and the queue is still open GRACE later. What a closed socket
 *     had left to send is followed by its FIN, and our acknowledgement of a stray segment draws a
 *     reset.
 */
#include "nvme/support/clock.h"
#include "nvme/target/controller.h"

#define GRACE (500 * MILLISECOND) /* a delayed acknowledgement and one retransmission */

static bool bears_witness(const struct target_queue *queue)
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

bool trial_is_needed(const struct target_controller *controller)
{
	list_for_each(struct target_queue, queue, &controller->io_queues, in_controller) {
		if (bears_witness(queue))
			return true;
	}
	return false;
}

/* A queue that has left input unread may find old commands there, and miss the FIN behind them. */
static bool has_paused(const struct target_queue *queue)
{
	uint64_t pauses = counter_read(&queue->input_pauses);

	return pauses != queue->trial.input_pauses || pauses % 2;
}

/* So it counts again only after a whole tick without a pause. */
static void discount_backlog(struct target_queue *queue)
{
	bool paused = has_paused(queue);

	if (!paused && !queue->trial.reads_backlog)
		return;
	if (paused)
		queue->trial.input_pauses = counter_read(&queue->input_pauses);
	queue->trial.arrivals = counter_read(&queue->arrivals);
	queue->trial.heard_at = 0;
	queue->trial.reads_backlog = paused;
}

static bool is_heard(const struct target_queue *queue)
{
	return bears_witness(queue) && counter_read(&queue->arrivals) != queue->trial.arrivals &&
	       !has_paused(queue) && !queue->trial.reads_backlog;
}

bool trial_has_evidence(const struct target_controller *controller)
{
	for_each_queue_of(controller) {
		if (is_heard(queue))
			return true;
	}
	return false;
}

bool trial_is_passed(const struct target_controller *controller)
{
	for_each_queue_of(controller) {
		const struct queue_trial *trial = &queue->trial;

		if (bears_witness(queue) &&
		    counter_read(&queue->completions) - trial->completions > queue->entries)
			return true;
		if (is_heard(queue) && trial->heard_at &&
		    controller->subsystem->target->now - trial->heard_at >= GRACE)
			return true;
	}
	return false;
}

void trial_start(struct target_controller *controller)
{
	controller->doubt.trial = controller->host->last_serial;
	for_each_queue_of(controller) {
		queue->trial = (struct queue_trial){
			.arrivals = counter_read(&queue->arrivals),
			.completions = counter_read(&queue->completions),
			.input_pauses = counter_read(&queue->input_pauses),
		};
	}
}

/* Not by completions, as Keep Alive does: a slow backend makes those during a partition too. */
void trial_tick(struct target_controller *controller, uint64_t now)
{
	struct controller_doubt *doubt = &controller->doubt;
	uint64_t keep_alive = controller->features.keep_alive_ms * MILLISECOND;

	for_each_queue_of(controller) {
		uint64_t arrivals = counter_read(&queue->arrivals);

		if (bears_witness(queue) && arrivals != queue->arrivals_seen) {
			doubt->last_arrival_at = now;
			doubt->is_overdue = false;
		}
		queue->arrivals_seen = arrivals;
		discount_backlog(queue);
		if (doubt->trial && !queue->trial.heard_at && is_heard(queue))
			queue->trial.heard_at = now;
	}
	/* Hosts speak every half timeout, and give up a whole one after they have spoken in vain.
	 */
	if (keep_alive && !doubt->is_overdue && now - doubt->last_arrival_at > keep_alive / 4 * 3) {
		doubt->is_overdue = true;
		doubt->outlived = 0;
		trial_start(controller);
	}
}
