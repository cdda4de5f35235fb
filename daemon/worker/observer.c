/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/observer.h"

#include "nvme/target/core/queue.h"

enum wait_cause command_record_cause(const struct command_record *record)
{
	enum wait_cause longest = WAIT_DEVICE;

	for (enum wait_cause cause = 0; cause < WAIT_CAUSE_COUNT; cause++) {
		if (record->waited[cause] > record->waited[longest])
			longest = cause;
	}
	return longest;
}

static bool wants(const struct command_observer *observer, const struct target_queue *queue)
{
	return observer->flow_id == OBSERVE_ALL_FLOWS || observer->flow_id == queue->flow_id;
}

bool worker_observes(const struct worker *worker, const struct target_queue *queue)
{
	list_for_each(struct command_observer, observer, &worker->observers, in_worker) {
		if (wants(observer, queue))
			return true;
	}
	return false;
}

void worker_report_command(struct worker *worker, const struct target_queue *queue,
			   const struct command_record *record)
{
	list_for_each(struct command_observer, observer, &worker->observers, in_worker) {
		if (wants(observer, queue))
			observer->observe(observer, queue, record);
	}
}
