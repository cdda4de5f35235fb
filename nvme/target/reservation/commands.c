/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Each command goes from its worker to the control thread and back. The wait keeps its queue on
 * that worker, and the control thread looks the namespace up again.
 */
#include "nvme/target/reservation/commands.h"

#include "nvme/target/core/controller.h"
#include "nvme/target/core/log_window.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/core/wait.h"
#include "nvme/target/reservation/changes.h"
#include "nvme/target/reservation/reservations.h"
#include "nvme/target/reservation/table.h"

#include <string.h>
#include <uuid/uuid.h>

/* From revision 2.1 of the specification, which libnvme may predate. */
#define STATUS_HOST_ID_NOT_INITIALIZED 0x27

#define ACTION_MASK 7 /* this and the next three: in dword 10 */
#define IGNORE_EXISTING_KEY (1 << 3)
#define TYPE_SHIFT 8
#define PERSISTENCE_SHIFT 30
#define REPORT_EXTENDED 1 /* in dword 11 */
#define HOLDS_RESERVATION 1

static size_t keys_size(const struct nvme_sqe *sqe)
{
	return (sqe->opcode == nvme_cmd_resv_release ? 1 : 2) * sizeof(uint64_t);
}

static nvme_status_t check_report(const struct target_request *request)
{
	uint64_t length = ((uint64_t)request->sqe.cdw10 + 1) * sizeof(uint32_t);

	/* Over Fabrics every host identifier has 128 bits, which the short form cannot hold. */
	if (!(request->sqe.cdw11 & REPORT_EXTENDED))
		return REFUSED(NVME_SC_HOSTID_FORMAT);
	if (length > request->queue->limits->max_io_size)
		return REFUSED(NVME_SC_INVALID_FIELD);
	return length == request->length ? NVME_SC_SUCCESS : REFUSED(NVME_SC_SGL_INVALID_DATA);
}

nvme_status_t reservation_command_check(const struct target_request *request)
{
	if (request->namespace->is_shared)
		return REFUSED(NVME_SC_INVALID_OPCODE);
	if (request->sqe.opcode == nvme_cmd_resv_report)
		return check_report(request);
	/* All hosts without an identifier would be one registrant, and could not be fenced. */
	if (uuid_is_null(request->queue->controller->host_id))
		return REFUSED(STATUS_HOST_ID_NOT_INITIALIZED);
	/* Linux sends two keys' room with a Release too. */
	if (request->length < keys_size(&request->sqe) ||
	    request->length > request->queue->limits->max_io_size)
		return REFUSED(NVME_SC_SGL_INVALID_DATA);
	return NVME_SC_SUCCESS;
}

static struct reservation_action decode(const struct target_request *request)
{
	const struct nvme_sqe *sqe = &request->sqe;
	uint64_t keys[2] = {0};

	if (sqe->opcode == nvme_cmd_resv_report)
		return (struct reservation_action){.opcode = sqe->opcode};
	memcpy(keys, request->data, keys_size(sqe));
	return (struct reservation_action){
		.opcode = sqe->opcode,
		.action = sqe->cdw10 & ACTION_MASK,
		.type = sqe->cdw10 >> TYPE_SHIFT,
		.ignores_key = sqe->cdw10 & IGNORE_EXISTING_KEY,
		.persistence =
			sqe->opcode == nvme_cmd_resv_register ? sqe->cdw10 >> PERSISTENCE_SHIFT : 0,
		.sender = reservation_host_of(request->queue->controller),
		.key = keys[0],
		.other_key = keys[1],
	};
}

/* For each registrant one of its controllers: the one that asks, or else the oldest. */
static void choose_controllers(const struct reservation_table *table,
			       const struct target_controller *asking, uint16_t *cntlids)
{
	for (unsigned i = 0; i < table->count; i++)
		cntlids[i] = TARGET_DYNAMIC_CNTLID;
	list_for_each(struct target_controller, controller, &asking->subsystem->controllers,
		      in_subsystem) {
		const struct registrant *found =
			reservation_table_find(table, reservation_host_of(controller));
		uint16_t *cntlid = found ? &cntlids[found - table->registrants] : NULL;

		if (cntlid && target_queue_is_ready(controller->admin_queue) &&
		    (*cntlid == TARGET_DYNAMIC_CNTLID || controller == asking))
			*cntlid = controller->cntlid;
	}
}

void reservation_report(struct target_request *request, const struct reservation_table *table)
{
	struct log_window window = {.data = request->data, .length = request->length};
	uint16_t cntlids[RESERVATION_MAX_REGISTRANTS];
	const struct nvme_resv_status header = {
		.gen = table->generation,
		.rtype = table->type,
		.regctl = {table->count & UINT8_MAX, table->count >> 8},
		.ptpls = table->persists,
	};

	memset(request->data, 0, request->length);
	log_window_put(&window, 0, &header, sizeof(header));
	choose_controllers(table, request->queue->controller, cntlids);
	for (unsigned i = 0; i < table->count; i++) {
		const struct registrant *registrant = &table->registrants[i];
		struct nvme_registered_ctrl_ext entry = {
			.cntlid = cntlids[i],
			.rkey = registrant->key,
		};

		if (reservation_table_is_holder(table, registrant_host(registrant)))
			entry.rcsts = HOLDS_RESERVATION;
		uuid_copy(entry.hostid, registrant->host_id);
		log_window_put(&window, sizeof(header) + i * sizeof(entry), &entry, sizeof(entry));
	}
}

static void run_on_control_thread(struct message *message)
{
	struct target_request *request = request_of_message(message);
	struct namespace_state *state = request_find_namespace(request);

	if (state)
		reservation_change_start(request, state, decode(request), request_post_resume);
	else
		request_post_resume(request, refuse_nsid(request));
}

static void finish_command(struct target_request *request, nvme_status_t status)
{
	request->queue->controller->reservation_commands--;
	request_complete(request, status);
}

void reservation_command_start(struct target_request *request)
{
	request->queue->controller->reservation_commands++;
	request_wait(request, &reservation_change_wait, NULL, finish_command);
	mailbox_post(request->queue->target->control_mailbox, &request->wait.message,
		     run_on_control_thread);
}
