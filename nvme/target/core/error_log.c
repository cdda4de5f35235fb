/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/error_log.h"

#include "nvme/target/core/command.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/log_window.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/request.h"

#define ERROR_LOCATION_UNKNOWN 0xffff

static bool names_a_block(const struct target_request *request)
{
	uint8_t opcode = request->sqe.opcode;

	return request->queue->qid && (opcode == nvme_cmd_read || opcode == nvme_cmd_write ||
				       opcode == nvme_cmd_write_zeroes);
}

void error_log_record(const struct target_request *request, nvme_status_t status)
{
	const struct target_queue *queue = request->queue;
	const struct nvme_sqe *sqe = &request->sqe;

	/* A command that is cut short by the end of its queue has done nothing wrong. */
	if (!queue->controller || status == NVME_SC_ABORT_QUEUE)
		return;

	struct error_log *log = &queue->controller->error_log;
	struct nvme_error_log_page entry = {
		.sqid = queue->qid,
		.cmdid = sqe->cid,
		.status_field = status << 1,
		.parm_error_location = ERROR_LOCATION_UNKNOWN,
		.lba = names_a_block(request) ? first_block_of(sqe) : 0,
		.nsid = sqe->opcode == nvme_admin_fabrics ? NVME_NSID_NONE : sqe->nsid,
		.trtype = queue->local_address.transport,
	};

	pthread_mutex_lock(&log->lock);
	entry.error_count = log->count + 1;
	log->entries[log->count++ % CONTROLLER_ERROR_LOG_ENTRIES] = entry;
	pthread_mutex_unlock(&log->lock);
}

uint64_t error_log_count(struct target_controller *controller)
{
	pthread_mutex_lock(&controller->error_log.lock);

	uint64_t count = controller->error_log.count;

	pthread_mutex_unlock(&controller->error_log.lock);
	return count;
}

nvme_status_t error_log_write(struct target_request *request, struct log_window *window)
{
	struct error_log *log = &request->queue->controller->error_log;

	pthread_mutex_lock(&log->lock);
	for (uint64_t age = 0; age < MIN(log->count, CONTROLLER_ERROR_LOG_ENTRIES); age++)
		log_window_put(window, age * sizeof(log->entries[0]),
			       &log->entries[(log->count - 1 - age) % CONTROLLER_ERROR_LOG_ENTRIES],
			       sizeof(log->entries[0]));
	pthread_mutex_unlock(&log->lock);
	window->page_size = sizeof(log->entries);
	return NVME_SC_SUCCESS;
}
