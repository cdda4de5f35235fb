/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A host may close an I/O queue and connect its id again at once. The old connection's end goes by
 * way of a worker, so the new Connect can overtake it. That Connect waits for the id, and is
 * refused only if the old queue lives on.
 */
#include "nvme/target/fabrics/connect_wait.h"

#include "nvme/support/clock.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/fabrics/connect.h"

#include <string.h>

#define LONGEST_WAIT SECOND /* time for a lost FIN to be sent again */

static const struct wait_reason queue_id = {
	.description = "a Connect is waiting for the end of the queue that has its id",
	.cancel = request_resume,
};

static void try_again(struct target_request *request, nvme_status_t status)
{
	request_complete(request, status ?: connect_execute(request));
}

void connect_start(struct target_request *request)
{
	struct target_queue *queue = request->queue;
	nvme_status_t status = connect_execute(request);

	if (status != CONNECT_QUEUE_ID_IN_USE) {
		request_complete(request, status);
		return;
	}
	queue->connect_deadline = queue->target->now + LONGEST_WAIT;
	request_wait(request, &queue_id, &queue->target->waiting_connects, try_again);
}

static struct target_request *first_waiting_for(const struct target_queue *old)
{
	list_for_each(struct target_request, request, &old->target->waiting_connects,
		      wait.in_list) {
		const struct nvmf_connect_data *data = request->data;

		if (request->sqe.cdw10 >> 16 == old->qid &&
		    data->cntlid == old->controller->cntlid &&
		    strcmp(data->subsysnqn, old->controller->subsystem->nqn) == 0)
			return request;
	}
	return NULL;
}

void connect_wait_note_free_id(const struct target_queue *queue)
{
	struct target_request *request;

	while ((request = first_waiting_for(queue)) &&
	       !controller_has_io_queue(queue->controller, queue->qid))
		request_resume(request, NVME_SC_SUCCESS);
}

void connect_wait_tick(struct target *target)
{
	struct list *waiting = &target->waiting_connects;

	while (!list_is_empty(waiting) &&
	       target_heard_until(target) > list_first_waiting(waiting)->queue->connect_deadline)
		request_resume(list_first_waiting(waiting), NVME_SC_SUCCESS);
}
