/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Checks and dispatches any I/O command, on a worker. A Read or Write comes here only if it fails
 * the test in read_write.c, as one does during a write hold.
 *
 * A command is checked twice: before its data moves, and again when it runs, which may be much
 * later. So nothing is held in between, and nothing that changed in between can do harm: a command
 * fails if its NSID has passed to another namespace meanwhile.
 */
#include "nvme/target/nvm/dispatch.h"

#include "nvme/target/core/command.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/status.h"
#include "nvme/target/nvm/backend.h"
#include "nvme/target/nvm/compare.h"
#include "nvme/target/nvm/copy.h"
#include "nvme/target/nvm/fused.h"
#include "nvme/target/nvm/rate_limit.h"
#include "nvme/target/nvm/read_write.h"
#include "nvme/target/nvm/steps.h"
#include "nvme/target/ordering/range_lock.h"
#include "nvme/target/ordering/write_hold.h"
#include "nvme/target/reservation/commands.h"
#include "nvme/target/reservation/reservations.h"

/* The first time, this notes which namespace has the NSID. Later it accepts no other. */
static bool find_namespace(struct target_request *request)
{
	request->namespace = queue_find_namespace(request->queue, request->sqe.nsid);
	if (!request->namespace)
		return false;

	uint64_t generation = namespace_state(request->namespace)->generation;

	request->generation = request->generation ?: generation;
	return request->generation == generation;
}

static nvme_status_t check_access(const struct target_request *request)
{
	const struct nvme_sqe *sqe = &request->sqe;
	uint8_t state = controller_ns_state(request->queue->controller, sqe->nsid);

	/* First: a host must learn nothing else about a namespace that it cannot reach. */
	if (!ns_state_is_usable(state))
		return state == NS_HIDDEN ? refuse_nsid(request) : ana_state_status(state);

	unsigned flags = namespace_flags(request->namespace);

	if ((flags & NS_WRITE_PROTECTED) &&
	    (io_command_effects(sqe->opcode) & NVME_CMD_EFFECTS_LBCC))
		return REFUSED(NVME_SC_NS_WRITE_PROTECTED);
	if ((flags & NS_RESERVED) && reservations_conflict(request))
		return REFUSED(NVME_SC_RESERVATION_CONFLICT);
	if ((flags & NS_HAD_PREEMPT_ABORT) && reservations_aborts(request) > request->aborts_seen)
		return REFUSED(NVME_SC_CMD_ABORTED_PREMEPT);
	return NVME_SC_SUCCESS;
}

/* Only after check_access(): the device of a pending namespace may be replaced at any time. */
static nvme_status_t check_fields(const struct target_request *request)
{
	const struct nvme_sqe *sqe = &request->sqe;

	switch (sqe->opcode) {
	case nvme_cmd_read:
	case nvme_cmd_write:
	case nvme_cmd_compare:
		return read_write_check(request);
	case nvme_cmd_flush:
		return NVME_SC_SUCCESS;
	case nvme_cmd_write_zeroes:
		return check_range(request->namespace, first_block_of(sqe), block_count_of(sqe));
	case nvme_cmd_copy:
		return copy_check_command(request);
	case nvme_cmd_dsm:
		/* Linux sends room for 256 ranges, however many it uses. */
		if (request->length < range_count_of(sqe) * sizeof(struct nvme_dsm_range) ||
		    request->length > request->queue->limits->max_io_size)
			return REFUSED(NVME_SC_SGL_INVALID_DATA);
		return NVME_SC_SUCCESS;
	default:
		return reservation_command_check(request);
	}
}

nvme_status_t io_check(struct target_request *request)
{
	const struct nvme_sqe *sqe = &request->sqe;

	if (!io_command_effects(sqe->opcode))
		return REFUSED(NVME_SC_INVALID_OPCODE);
	if (sqe->opcode == nvme_cmd_flush || sqe->opcode == nvme_cmd_write_zeroes)
		request->length = 0;
	if (sqe->opcode == nvme_cmd_flush && sqe->nsid == NVME_NSID_ALL)
		return NVME_SC_SUCCESS;
	if (!find_namespace(request))
		return refuse_nsid(request);
	return check_access(request) ?: check_fields(request);
}

/* A command is subject only to the limits that are there now, and to the aborts that come later. */
void io_note_prepared(struct target_request *request)
{
	unsigned flags = namespace_flags(request->namespace);

	request->aborts_seen = flags & NS_HAD_PREEMPT_ABORT ? reservations_aborts(request) : 0;
	request->is_rate_limited = flags & NS_RATE_LIMITED;
}

nvme_status_t io_prepare(struct target_request *request)
{
	const struct nvme_sqe *sqe = &request->sqe;

	request->generation = 0;
	request->aborts_seen = UINT32_MAX;
	if (is_half(sqe))
		return fused_prepare(request);
	if (!sqe_flags_are_valid(sqe))
		return REFUSED(NVME_SC_INVALID_FIELD);

	nvme_status_t status = io_check(request);

	/* A Flush of all namespaces has found none, and so has no generation. */
	if (!status && request->generation)
		io_note_prepared(request);
	return status;
}

/* Whether a checked command now waits. It is executed, and so checked, again afterwards. */
static bool must_wait(struct target_request *request)
{
	if (request->is_rate_limited && rate_limit_blocks(request, io_resume))
		return true;
	if (!modifies_data(&request->sqe))
		return false;
	if (write_hold_applies(request->queue)) {
		write_hold_wait(request, io_resume);
		return true;
	}
	return (namespace_flags(request->namespace) & NS_RANGE_LOCKED) &&
	       range_lock_blocks(request, io_resume);
}

static nvme_status_t check_dataset_ranges(const struct target_request *request)
{
	const struct nvme_dsm_range *ranges = request->data;

	for (uint32_t i = 0; i < range_count_of(&request->sqe); i++) {
		if (ranges[i].nlb && check_range(request->namespace, ranges[i].slba, ranges[i].nlb))
			return REFUSED(NVME_SC_LBA_RANGE);
	}
	return NVME_SC_SUCCESS;
}

/* What can be checked only once the command's data is there. */
static nvme_status_t check_data(const struct target_request *request)
{
	if (request->sqe.opcode == nvme_cmd_dsm)
		return check_dataset_ranges(request);
	return request->sqe.opcode == nvme_cmd_copy ? copy_check_ranges(request) : NVME_SC_SUCCESS;
}

static void start(struct target_request *request)
{
	if (is_read_or_write(&request->sqe))
		read_write_start(request, request->sqe.opcode == nvme_cmd_write);
	else if (request->sqe.opcode == nvme_cmd_compare)
		compare_start(request);
	else if (request->sqe.opcode == nvme_cmd_copy)
		copy_start(request);
	else
		io_start_steps(request);
}

void io_execute(struct target_request *request)
{
	if (is_half(&request->sqe)) {
		fused_execute(request);
		return;
	}

	nvme_status_t status = io_check(request) ?: check_data(request);

	if (status)
		request_complete(request, status);
	else if (is_reservation_command(request->sqe.opcode))
		reservation_command_start(request);
	else if (!must_wait(request))
		start(request);
}

void io_fail(struct target_request *request, nvme_status_t status)
{
	if (is_half(&request->sqe))
		fused_fail(request, status);
	else
		request_complete(request, status);
}

void io_resume(struct target_request *request, nvme_status_t status)
{
	if (!status && request->queue->stopped)
		status = NVME_SC_ABORT_QUEUE;
	if (status)
		io_fail(request, status);
	else
		io_execute(request);
}
