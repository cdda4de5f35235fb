/* SPDX-License-Identifier: BSD-3-Clause */
/* The life of a queue. */
#include "nvme/target/queue.h"

#include "nvme/target/core/counting.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/thread.h"
#include "nvme/target/core/wait.h"
#include "nvme/target/fabrics/authentication.h"
#include "nvme/target/fabrics/connect_wait.h"
#include "nvme/target/fabrics/controller.h"
#include "nvme/target/ordering/controller_watch.h"
#include "nvme/target/ordering/write_hold.h"
#include "nvme/target/removal.h"

void target_queue_init(struct target_queue *queue, struct target *target)
{
	queue->target = target;
	list_init(&queue->waits);
	list_init(&queue->in_thread);
	list_init(&queue->in_reviews);
	list_init(&queue->held_writes);
	list_init(&queue->rate_fifos);
	list_init(&queue->in_controller);
}

void target_queue_set_thread(struct target_queue *queue, struct target_thread *thread)
{
	queue->thread = thread;
	if (queue_bring_waits(queue)) /* what they wait for may have come on the way */
		queue_review_by(queue, 0);
}

void target_queue_leave_thread(struct target_queue *queue)
{
	list_remove(&queue->in_thread);
	list_remove(&queue->in_reviews);
}

const char *target_queue_describe_wait(const struct target_queue *queue)
{
	list_for_each(struct target_request, request, &queue->waits, wait.in_queue) {
		if (!request->wait.reason->cancel)
			return request->wait.reason->description;
	}
	return NULL;
}

void target_queue_stop(struct target_queue *queue)
{
	if (queue->stopped)
		return;
	queue->stopped = true;
	queue_take_reference(queue);
	/*
	 * The hold begins here, since the host may see the queue end before the control thread
	 * does.
	 */
	if (queue->writes_in_backend)
		write_hold_begin(queue);
	else if (queue->qid)
		write_hold_note_writes_ended(queue);
	queue_cancel_waits(queue, NVME_SC_ABORT_QUEUE);
	queue_drop_reference(queue);
}

void target_queue_detach(struct target_queue *queue)
{
	queue->attached = false;
	authentication_cancel(queue);
	if (queue->qid && queue->controller) {
		write_hold_begin(queue);
		watch_activate(queue->controller);
		connect_wait_note_free_id(queue);
	} else if (queue->controller) {
		controller_end(queue->controller);
	}
	removals_advance(queue->target);
}

void target_queue_release(struct target_queue *queue)
{
	authentication_release(queue);
	if (!queue->controller)
		return;
	target_queue_detach(queue);
	if (queue->counted_host)
		counted_host_release(queue->target, queue->counted_host);
	atomic_store(&queue->reports_input, false);
	controller_release_queue(queue->controller, queue);
	queue->controller = NULL;
}

struct target_queue_identity target_queue_identify(const struct target_queue *queue)
{
	return (struct target_queue_identity){
		.subsystem_nqn = queue->controller->subsystem->nqn,
		.host_nqn = queue->controller->host->nqn,
		.cntlid = queue->controller->cntlid,
	};
}

void target_subsystem_visit_controllers(
	const struct target_subsystem *subsystem,
	void (*visit)(void *context, const struct target_controller_summary *summary),
	void *context)
{
	list_for_each(struct target_controller, controller, &subsystem->controllers, in_subsystem) {
		struct target_controller_summary summary = {
			.cntlid = controller->cntlid,
			.host_nqn = controller->host->nqn,
			.host_id = controller->host_id,
		};

		list_for_each(struct target_queue, queue, &controller->io_queues, in_controller)
			summary.io_queue_count += queue->attached;
		visit(context, &summary);
	}
}
