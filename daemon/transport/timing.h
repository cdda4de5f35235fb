/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Says where a command's time has gone. Each wait adds itself to the request's `waited` as it ends,
 * whether or not anybody observes, so a command that is already stuck is accounted for too. Time in
 * no wait is the device's.
 */
#pragma once

#include "daemon/transport/buffer_queue.h"
#include "daemon/worker/observer.h"

/* What a request waits for while it has no wait record. */
enum request_stage {
	STAGE_CAPSULE,
	STAGE_FETCH,
	STAGE_TARGET
};

/* Only I/O commands are reported. */
static inline bool transport_request_is_io(const struct transport_request *request)
{
	return request->target.queue->thread && request->target.sqe.opcode != nvme_admin_fabrics;
}

/* The record as of `now`. The caller sets its path and outcome. */
struct command_record transport_request_record(const struct transport_request *request,
					       enum request_stage stage, uint64_t now);

/* For `report_in_progress`: a command that has no request yet, for want of a buffer. */
void transport_report_unadmitted(struct command_observer *observer,
				 const struct target_queue *queue, const struct nvme_sqe *sqe,
				 uint64_t arrived_at, enum command_path path);

/*
 * On the worker: shows `observer`, which is in no list, each command that has yet to end. The times
 * are as of the start of the pass, as those of waits are, so none of them later shrinks.
 */
void transport_report_in_progress(struct worker *worker, struct command_observer *observer);
