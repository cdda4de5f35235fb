/* SPDX-License-Identifier: BSD-3-Clause */
/* Checks and dispatches what runs on the control thread: Fabrics and admin commands. */
#include "nvme/target/controller.h"

#include <string.h>

struct admin_command {
	uint8_t code; /* the opcode, or the Fabrics command type */
	bool in_discovery;
	nvme_status_t (*execute)(struct target_request *request);
	uint64_t (*length)(const struct nvme_sqe *sqe); /* NULL: it moves no data */
};

static uint64_t connect_length(const struct nvme_sqe *sqe)
{
	(void)sqe;
	return sizeof(struct nvmf_connect_data);
}

static uint64_t identify_length(const struct nvme_sqe *sqe)
{
	(void)sqe;
	return NVME_IDENTIFY_DATA_SIZE;
}

static nvme_status_t keep_alive(struct target_request *request)
{
	request->queue->controller->keep_alive_restarted = true;
	return NVME_SC_SUCCESS;
}

static const struct admin_command fabrics_commands[] = {
	{nvme_fabrics_type_connect, true, connect_execute, connect_length},
	{nvme_fabrics_type_property_get, true, property_get, NULL},
	{nvme_fabrics_type_property_set, true, property_set, NULL},
	{0},
};

static const struct admin_command admin_commands[] = {
	{nvme_admin_get_log_page, true, log_page_get, log_page_length},
	{nvme_admin_identify, true, identify_execute, identify_length},
	{nvme_admin_abort_cmd, false, abort_execute, NULL},
	{nvme_admin_set_features, true, features_set, features_set_length},
	{nvme_admin_get_features, true, features_get, features_get_length},
	{nvme_admin_async_event, true, events_request, NULL},
	{nvme_admin_keep_alive, true, keep_alive, NULL},
	{0},
};

static const struct admin_command *find_in(const struct admin_command *table, uint8_t code,
					   const struct target_controller *controller)
{
	bool is_discovery = controller && controller->subsystem->is_discovery;

	for (const struct admin_command *command = table; command->execute; command++) {
		if (command->code == code && (command->in_discovery || !is_discovery))
			return command;
	}
	return NULL;
}

static const struct admin_command *find_command(const struct target_request *request)
{
	const struct nvme_sqe *sqe = &request->sqe;

	if (sqe->opcode == nvme_admin_fabrics)
		return find_in(fabrics_commands, sqe->fctype, request->queue->controller);
	return find_in(admin_commands, sqe->opcode, request->queue->controller);
}

uint32_t admin_command_effects(const struct target_controller *controller, uint8_t opcode)
{
	return find_in(admin_commands, opcode, controller) ? NVME_CMD_EFFECTS_CSUPP : 0;
}

static bool is_in_sequence(const struct target_request *request)
{
	const struct target_controller *controller = request->queue->controller;
	bool is_fabrics = request->sqe.opcode == nvme_admin_fabrics;

	if (is_fabrics && request->sqe.fctype == nvme_fabrics_type_connect)
		return !controller;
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

nvme_status_t admin_prepare(struct target_request *request)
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

	uint64_t length = command->length ? command->length(&request->sqe) : 0;

	if (length == 0)
		request->length = 0;
	if (length > request->queue->limits->max_io_size)
		return REFUSED(NVME_SC_INVALID_FIELD);
	return length == request->length ? NVME_SC_SUCCESS : REFUSED(NVME_SC_SGL_INVALID_DATA);
}

void admin_execute(struct target_request *request)
{
	struct target_queue *queue = request->queue;
	nvme_status_t status = admin_prepare(request); /* the state may have changed since */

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

	/* The completion of a Connect may hand the queue to another thread: look no further. */
	if (!queue->controller) {
		request_complete(request, connect_execute(request));
		return;
	}
	queue->controller->heard_from_host = true;
	queue_take_reference(queue);
	status = find_command(request)->execute(request);
	if (status != STATUS_PENDING)
		request_complete(request, status);
	queue_drop_reference(queue);
}
