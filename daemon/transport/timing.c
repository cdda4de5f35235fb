/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/timing.h"

#include <string.h>

static bool names_one_range(const struct nvme_sqe *sqe)
{
	return is_read_or_write(sqe) || sqe->opcode == nvme_cmd_compare ||
	       sqe->opcode == nvme_cmd_write_zeroes;
}

static struct command_record record_of_command(const struct nvme_sqe *sqe, uint64_t arrived_at)
{
	struct command_record record = {.arrived_at = arrived_at,
					.nsid = sqe->nsid,
					.cid = sqe->cid,
					.opcode = sqe->opcode};

	if (names_one_range(sqe)) {
		record.first_block = first_block_of(sqe);
		record.block_count = block_count_of(sqe);
	}
	return record;
}

struct command_record transport_request_record(const struct transport_request *request,
					       enum request_stage stage, uint64_t now)
{
	const struct target_request *target = &request->target;
	const struct wait_reason *reason = target->wait.reason;
	struct command_record record = record_of_command(&target->sqe, target->admitted_at);

	record.length = target->length;
	record.status = nvme_cqe_status(&target->cqe);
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

void transport_report_unadmitted(struct command_observer *observer,
				 const struct target_queue *queue, const struct nvme_sqe *sqe,
				 uint64_t arrived_at, enum command_path path)
{
	struct command_record record = record_of_command(sqe, arrived_at);

	if (!queue->thread || sqe->opcode == nvme_admin_fabrics)
		return;
	record.length = sqe->sgl.kind == NVME_SGL_IN_CAPSULE ? sqe->sgl.length : 0;
	record.waited[WAIT_BUFFER] = time_since(arrived_at, *queue->thread->clock.pass_time);
	record.path = path;
	record.outcome = COMMAND_IN_PROGRESS;
	observer->observe(observer, queue, &record);
}

void transport_report_in_progress(struct worker *worker, struct command_observer *observer)
{
	list_for_each(struct buffer_queue, queue, &worker->buffers.users, user.in_worker)
		queue->report_in_progress(queue, observer);
}
