/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/request.h"

#include "nvme/target/core/counting.h"
#include "nvme/target/core/error_log.h"
#include "nvme/target/core/queue.h"

#define SQ_HEAD_UNUSED 0xffff

void request_complete(struct target_request *request, nvme_status_t status)
{
	struct target_queue *queue = request->queue;

	/*
	 * The head moves at completion, so that a host never has more than `entries` commands
	 * outstanding.
	 */
	if (++queue->sq_head >= queue->entries)
		queue->sq_head = 0;
	request->cqe.sq_head = queue->flow_control_disabled ? SQ_HEAD_UNUSED : queue->sq_head;
	request->cqe.sq_id = queue->sq_id;
	request->cqe.cid = request->sqe.cid;
	request->cqe.status_and_phase = status << 1;
	counter_add(&queue->completions, 1);
	if (unlikely(status)) {
		error_log_record(request, status);
		if (queue->thread)
			count_error(request, status);
	}
	queue->ops->complete(request);
}
