/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/fabrics/commands.h"

#include "nvme/target/admin/commands.h"
#include "nvme/target/core/command.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/tick_wheel.h"
#include "nvme/target/fabrics/authentication.h"
#include "nvme/target/fabrics/connect.h"
#include "nvme/target/fabrics/connect_wait.h"
#include "nvme/target/fabrics/properties.h"

#include <string.h>

static uint64_t connect_length(const struct nvme_sqe *sqe)
{
	(void)sqe;
	return sizeof(struct nvmf_connect_data);
}

static const struct admin_command fabrics_commands[] = {
	{nvme_fabrics_type_connect, true, connect_execute, connect_length, false},
	{nvme_fabrics_type_property_get, true, property_get, NULL, false},
	{nvme_fabrics_type_property_set, true, property_set, NULL, false},
};

static const struct admin_command *find_command(const struct target_request *request)
{
	if (request->sqe.opcode != nvme_admin_fabrics)
		return admin_command_find(request->queue->controller, request->sqe.opcode);
	for (size_t i = 0; i < ARRAY_SIZE(fabrics_commands); i++) {
		if (fabrics_commands[i].code == request->sqe.fctype)
			return &fabrics_commands[i];
	}
	return NULL;
}

static bool is_in_sequence(const struct target_request *request)
{
	const struct target_controller *controller = request->queue->controller;
	bool is_fabrics = request->sqe.opcode == nvme_admin_fabrics;

	if (is_fabrics && request->sqe.fctype == nvme_fabrics_type_connect)
		return !controller && list_is_empty(&request->queue->waits);
	if (!controller || controller->ended || request->queue->qid)
		return false;
	return is_fabrics || controller_is_operational(controller);
}

/* Revisions of the specification disagree on PSDT in Fabrics commands, so it is ignored there. */
static bool flags_are_valid(const struct nvme_sqe *sqe)
{
	if (sqe->opcode == nvme_admin_fabrics)
		return !(sqe->flags & NVME_SQE_FUSE_MASK);
	return sqe_flags_are_valid(sqe);
}

nvme_status_t control_command_prepare(struct target_request *request)
{
	const struct admin_command *command = find_command(request);

	if (request->queue->authentication.is_required ||
	    (is_authentication_command(&request->sqe) && is_in_sequence(request)))
		return authentication_prepare(request);
	if (!flags_are_valid(&request->sqe))
		return REFUSED(NVME_SC_INVALID_FIELD);
	if (!is_in_sequence(request))
		return REFUSED(NVME_SC_CMD_SEQ_ERROR);
	if (!command)
		return REFUSED(NVME_SC_INVALID_OPCODE);
	/* A Fabrics command has its type where others have the NSID. */
	if (request->sqe.opcode != nvme_admin_fabrics && !command->takes_nsid && request->sqe.nsid)
		return REFUSED(NVME_SC_INVALID_FIELD);

	uint64_t length = command->length ? command->length(&request->sqe) : 0;

	if (length == 0)
		request->length = 0;
	if (length > request->queue->limits->max_io_size)
		return REFUSED(NVME_SC_INVALID_FIELD);
	return length == request->length ? NVME_SC_SUCCESS : REFUSED(NVME_SC_SGL_INVALID_DATA);
}

void control_command_execute(struct target_request *request)
{
	struct target_queue *queue = request->queue;
	nvme_status_t status =
		control_command_prepare(request); /* the state may have changed since */

	if (status) {
		request_complete(request, status);
		return;
	}
	if (is_authentication_command(&request->sqe)) {
		authentication_execute(request);
		return;
	}
	if (request->length && nvme_sqe_direction(&request->sqe) == NVME_DIRECTION_TO_HOST)
		memset(request->data, 0, request->length);

	/* The completion of a Connect may hand the queue to another thread, so nothing follows. */
	if (!queue->controller) {
		connect_start(request);
		return;
	}
	controller_note_heard(queue->controller);
	queue_take_reference(queue);
	status = find_command(request)->execute(request);
	if (status != STATUS_PENDING)
		request_complete(request, status);
	queue_drop_reference(queue);
}

nvme_status_t fabrics_prepare_on_worker(const struct target_request *request)
{
	if (is_authentication_command(&request->sqe))
		return authentication_prepare(request);
	return request->sqe.fctype == nvme_fabrics_type_connect ? REFUSED(NVME_SC_CMD_SEQ_ERROR)
								: REFUSED(NVME_SC_INVALID_OPCODE);
}
