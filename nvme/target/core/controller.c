/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/controller.h"

#include "nvme/target/core/queue.h"
#include "nvme/target/core/subsystem.h"

struct target_controller *controller_find(const struct target_subsystem *subsystem, uint16_t cntlid)
{
	list_for_each(struct target_controller, controller, &subsystem->controllers, in_subsystem) {
		if (controller->cntlid == cntlid)
			return controller;
	}
	return NULL;
}

bool controller_has_io_queue(const struct target_controller *controller, uint16_t qid)
{
	list_for_each(struct target_queue, queue, &controller->io_queues, in_controller) {
		if (queue->attached && (queue->qid == qid || qid == 0))
			return true;
	}
	return false;
}

bool target_queue_serves(const struct target_queue *queue, const struct target_subsystem *subsystem)
{
	return queue->attached && !queue->controller->ended &&
	       queue->controller->subsystem == subsystem;
}
