/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/controller.h"

#include "nvme/target/core/queue.h"
#include "nvme/target/core/subsystem.h"

#include <search.h>

/* The tree's keys are the controllers' `cntlid` fields. */
static int compare_ids(const void *left, const void *right)
{
	return *(const uint16_t *)left - *(const uint16_t *)right;
}

bool controller_register(struct target_controller *controller)
{
	return tsearch(&controller->cntlid, &controller->subsystem->controllers_by_id, compare_ids);
}

void controller_unregister(struct target_controller *controller)
{
	tdelete(&controller->cntlid, &controller->subsystem->controllers_by_id, compare_ids);
}

struct target_controller *controller_find(const struct target_subsystem *subsystem, uint16_t cntlid)
{
	uint16_t **found = tfind(&cntlid, &subsystem->controllers_by_id, compare_ids);

	return found ? container_of(*found, struct target_controller, cntlid) : NULL;
}

bool controller_has_io_queue(const struct target_controller *controller, uint16_t qid)
{
	list_for_each(struct target_queue, queue, &controller->io_queues, in_controller) {
		if (queue->attached && (queue->qid == qid || qid == 0))
			return true;
	}
	return false;
}

bool controller_io_has_ended(const struct target_controller *controller)
{
	list_for_each(struct target_queue, queue, &controller->io_queues, in_controller) {
		if (!atomic_load(&queue->is_drained))
			return false;
	}
	return true;
}

bool target_queue_serves(const struct target_queue *queue, const struct target_subsystem *subsystem)
{
	return queue->attached && !queue->controller->ended &&
	       queue->controller->subsystem == subsystem;
}
