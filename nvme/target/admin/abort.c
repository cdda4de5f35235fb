/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The Abort command. It ends a command whose wait can be cancelled (see core/wait.h). I/O in a
 * backend cannot be called back, nor can a data transfer be cut short.
 *
 * Queues move, so the search asks each worker in turn. If that outlasts the transport's
 * abort_timeout_sec, the host is told that the command was not aborted.
 */
#include "nvme/target/admin/abort.h"

#include "nvme/support/clock.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/core/wait.h"

#define RESULT_NOT_ABORTED 1

static const struct wait_reason search_of_workers = {
	.description = "an Abort is waiting for the workers to look for its command",
};

static void answer(struct controller_abort *search, bool aborted)
{
	struct target_request *request = search->request;

	if (!request)
		return;
	search->request = NULL;
	request->cqe.result = aborted ? 0 : RESULT_NOT_ABORTED;
	request_resume(request, NVME_SC_SUCCESS);
}

static void finish(struct worker_visit *visit)
{
	struct controller_abort *search = container_of(visit, struct controller_abort, visit);
	struct target_queue *admin_queue = search->controller->admin_queue;

	search->controller = NULL;
	answer(search, search->aborted);
	queue_drop_reference(admin_queue);
}

static bool abort_on(const struct target_thread *thread, const struct controller_abort *search)
{
	list_for_each(struct target_queue, queue, &thread->waiting_queues, in_thread) {
		if (queue->controller == search->controller && queue->qid == search->qid)
			return queue_abort_waiting(queue, search->cid);
	}
	return false;
}

static void visit_worker(struct worker_visit *visit)
{
	struct controller_abort *search = container_of(visit, struct controller_abort, visit);
	struct target *target = search->controller->subsystem->target;

	/* Once the host has its answer, it may use the command's identifier for another. */
	if (!search->aborted && !search->given_up)
		search->aborted = abort_on(&target->workers[visit->worker], search);
	worker_visit_continue(visit);
}

static nvme_status_t start_search(struct target_request *request, uint16_t qid, uint16_t cid)
{
	struct target_controller *controller = request->queue->controller;
	struct target *target = controller->subsystem->target;

	for (size_t i = 0; i < CONTROLLER_MAX_ABORTS; i++) {
		struct controller_abort *search = &controller->aborts[i];

		if (search->controller)
			continue;
		*search = (struct controller_abort){
			.controller = controller,
			.request = request,
			.deadline = target->now + controller->limits->abort_timeout_sec * SECOND,
			.qid = qid,
			.cid = cid,
		};
		request_wait(request, &search_of_workers, NULL, request_complete);
		/* The controller must outlive the search, and it lives as long as this queue. */
		queue_take_reference(request->queue);
		target_visit_workers(target, &search->visit, visit_worker, target->control_mailbox,
				     finish);
		return STATUS_PENDING;
	}
	return NVME_STATUS(NVME_SCT_CMD_SPECIFIC, NVME_SC_ABORT_LIMIT);
}

static bool has_cancellable_waits(const struct target_controller *controller, uint16_t qid)
{
	list_for_each(struct target_queue, queue, &controller->io_queues, in_controller) {
		if (queue->qid == qid && counter_read(&queue->cancellable_waits))
			return true;
	}
	return false;
}

nvme_status_t abort_execute(struct target_request *request)
{
	uint16_t qid = request->sqe.cdw10, cid = request->sqe.cdw10 >> 16;

	if (has_cancellable_waits(request->queue->controller, qid))
		return start_search(request, qid, cid);
	if (qid != 0 || !queue_abort_waiting(request->queue, cid))
		request->cqe.result = RESULT_NOT_ABORTED;
	return NVME_SC_SUCCESS;
}

void aborts_tick(struct target_controller *controller, uint64_t now)
{
	for (size_t i = 0; i < CONTROLLER_MAX_ABORTS; i++) {
		struct controller_abort *search = &controller->aborts[i];

		if (search->request && now > search->deadline) {
			search->given_up = true;
			answer(search, false);
		}
	}
}
