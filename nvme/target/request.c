/* SPDX-License-Identifier: BSD-3-Clause */
/* The way into the target for a command: the plain path, or else the dispatcher for its kind. */
#include "nvme/target/core/request.h"
#include "nvme/target/core/command.h"
#include "nvme/target/fabrics/authentication.h"
#include "nvme/target/fabrics/commands.h"
#include "nvme/target/nvm/dispatch.h"
#include "nvme/target/nvm/fused.h"
#include "nvme/target/nvm/read_write.h"
#include "nvme/target/ordering/controller_watch.h"
#include "nvme/target/queue.h"

static nvme_status_t prepare_other(struct target_request *request)
{
	if (!request->queue->thread)
		return control_command_prepare(request);
	fused_note_arrival(request);
	if (request->sqe.opcode == nvme_admin_fabrics && !is_half(&request->sqe))
		return fabrics_prepare_on_worker(request);
	return io_prepare(request);
}

static inline void note_arrival(struct target_queue *queue)
{
	counter_add(&queue->arrivals, 1);
	watch_note_input(queue);
}

nvme_status_t target_request_prepare(struct target_request *request)
{
	note_arrival(request->queue);
	request->is_rate_limited = false;
	return likely(read_write_prepare_plain(request)) ? NVME_SC_SUCCESS : prepare_other(request);
}

static void execute_other(struct target_request *request)
{
	if (request->queue->stopped)
		target_request_fail(request, NVME_SC_ABORT_QUEUE);
	else if (!request->queue->thread)
		control_command_execute(request);
	else if (request->sqe.opcode == nvme_admin_fabrics)
		authentication_execute(request);
	else
		io_execute(request);
}

void target_request_execute(struct target_request *request)
{
	request->cqe.result = 0;
	request->answer_is_zeros = false;
	/* Data that came after its command is a new sign of the host's life. */
	if (nvme_sqe_direction(&request->sqe) == NVME_DIRECTION_TO_CONTROLLER &&
	    request->sqe.sgl.kind != NVME_SGL_IN_CAPSULE)
		note_arrival(request->queue);
	if (unlikely(!read_write_execute_plain(request)))
		execute_other(request);
}

void target_request_fail(struct target_request *request, nvme_status_t status)
{
	request->cqe.result = 0;
	if (request->queue->thread)
		io_fail(request, status);
	else
		request_complete(request, status);
}
