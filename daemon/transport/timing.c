/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/timing.h"

#include <string.h>

static bool names_one_range(const struct nvme_sqe *sqe)
{
	return is_read_or_write(sqe) || sqe->opcode == nvme_cmd_compare ||
	       sqe->opcode == nvme_cmd_write_zeroes;
}

struct command_record transport_request_record(const struct transport_request *request,
					       enum request_stage stage, uint64_t now)
{
	const struct target_request *target = &request->target;
	const struct wait_reason *reason = target->wait.reason;
	struct command_record record = {
		.arrived_at = target->admitted_at,
		.nsid = target->sqe.nsid,
		.length = target->length,
		.status = nvme_cqe_status(&target->cqe),
		.cid = target->sqe.cid,
		.opcode = target->sqe.opcode,
	};

	if (names_one_range(&target->sqe)) {
		record.first_block = first_block_of(&target->sqe);
		record.block_count = block_count_of(&target->sqe);
	}
	memcpy(record.waited, target->waited, sizeof(target->waited));
	if (transport_request_is_in_lane(request))
		transport_request_add_lane_time(request, record.waited, now);
	else if (reason)
		record.waited[reason->cause] += time_since(target->wait.since, now);
	else if (stage == STAGE_FETCH)
		transport_request_add_fetch_time(request, record.waited, now);
	record.waited[stage == STAGE_CAPSULE ? WAIT_NETWORK : WAIT_DEVICE] +=
		time_since(record.arrived_at + command_record_time(&record), now);
	return record;
}

void transport_report_in_progress(struct worker *worker, struct command_observer *observer)
{
	list_for_each(struct buffer_queue, queue, &worker->buffers.users, user.in_worker)
		queue->report_in_progress(queue, observer);
}
