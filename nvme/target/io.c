/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The NVM command set, on workers.
 *
 * A command is checked twice: before its data moves, and again when it runs, which may be much
 * later. So nothing is held in between, and nothing that changed in between can do harm: a command
 * fails if its NSID has passed to another namespace meanwhile.
 */
#include "nvme/target/io.h"

#include "nvme/target/fused.h"
#include "nvme/target/gates.h"
#include "nvme/target/range_lock.h"
#include "nvme/target/rate_limit.h"

static bool is_read_or_write(const struct nvme_sqe *sqe)
{
	return sqe->opcode == nvme_cmd_read || sqe->opcode == nvme_cmd_write;
}

uint32_t io_command_effects(uint8_t opcode)
{
	switch (opcode) {
	case nvme_cmd_read:
	case nvme_cmd_flush:
	case nvme_cmd_compare:
		return NVME_CMD_EFFECTS_CSUPP;
	case nvme_cmd_write:
	case nvme_cmd_write_zeroes:
	case nvme_cmd_dsm:
	case nvme_cmd_copy:
		return NVME_CMD_EFFECTS_CSUPP | NVME_CMD_EFFECTS_LBCC;
	default:
		return is_reservation_command(opcode) ? NVME_CMD_EFFECTS_CSUPP : 0;
	}
}

static inline bool find_namespace(struct target_request *request)
{
	request->namespace = queue_find_namespace(request->queue, request->sqe.nsid);
	if (unlikely(!request->namespace))
		return false;

	uint64_t generation = namespace_state(request->namespace)->generation;

	request->generation = request->generation ?: generation;
	return request->generation == generation;
}

static inline nvme_status_t check_read_or_write(struct target_request *request)
{
	const struct nvme_sqe *sqe = &request->sqe;

	if (unlikely(!find_namespace(request)))
		return refuse_nsid(request);

	nvme_status_t refusal = gates_refusal(request);

	if (unlikely(refusal))
		return refusal;

	/* Only now: the device of a pending namespace may be replaced at any time. */
	const struct bdev *bdev = request->namespace->bdev;
	uint64_t length = (uint64_t)block_count_of(sqe) * bdev->block_size;

	if (unlikely(length > request->queue->limits->max_io_size))
		return REFUSED(NVME_SC_INVALID_FIELD);
	if (unlikely(length != request->length))
		return REFUSED(NVME_SC_SGL_INVALID_DATA);
	return check_range(bdev, first_block_of(sqe), block_count_of(sqe));
}

static nvme_status_t check_other(struct target_request *request)
{
	const struct nvme_sqe *sqe = &request->sqe;

	if (!io_command_effects(sqe->opcode))
		return REFUSED(NVME_SC_INVALID_OPCODE);
	if (sqe->opcode == nvme_cmd_compare)
		return check_read_or_write(request);
	if (sqe->opcode != nvme_cmd_dsm && sqe->opcode != nvme_cmd_copy &&
	    !is_reservation_command(sqe->opcode))
		request->length = 0;
	if (sqe->opcode == nvme_cmd_flush && sqe->nsid == NVME_NSID_ALL)
		return NVME_SC_SUCCESS;
	if (!find_namespace(request))
		return refuse_nsid(request);

	nvme_status_t refusal = gates_refusal(request);

	if (refusal)
		return refusal;
	if (is_reservation_command(sqe->opcode))
		return reservation_command_check(request);
	if (sqe->opcode == nvme_cmd_write_zeroes)
		return check_range(request->namespace->bdev, first_block_of(sqe),
				   block_count_of(sqe));
	if (sqe->opcode == nvme_cmd_copy)
		return copy_check_command(request);
	/* Linux sends room for 256 ranges, however many it uses. */
	if (sqe->opcode == nvme_cmd_dsm &&
	    (request->length < range_count_of(sqe) * sizeof(struct nvme_dsm_range) ||
	     request->length > request->queue->limits->max_io_size))
		return REFUSED(NVME_SC_SGL_INVALID_DATA);
	return NVME_SC_SUCCESS;
}

nvme_status_t io_check(struct target_request *request)
{
	return is_read_or_write(&request->sqe) ? check_read_or_write(request)
					       : check_other(request);
}

nvme_status_t io_prepare(struct target_request *request)
{
	const struct nvme_sqe *sqe = &request->sqe;

	request->generation = 0;
	request->aborts_seen = UINT32_MAX;
	if (unlikely(request->queue->expects_second_half || is_half(sqe))) {
		fused_note_arrival(request);
		if (is_half(sqe))
			return fused_prepare(request);
	}
	if (unlikely(is_authentication_command(sqe)))
		return authentication_prepare(request);
	if (unlikely(sqe->opcode == nvme_admin_fabrics))
		return sqe->fctype == nvme_fabrics_type_connect ? REFUSED(NVME_SC_CMD_SEQ_ERROR)
								: REFUSED(NVME_SC_INVALID_OPCODE);
	if (unlikely(!sqe_flags_are_valid(sqe)))
		return REFUSED(NVME_SC_INVALID_FIELD);

	nvme_status_t status =
		likely(is_read_or_write(sqe)) ? check_read_or_write(request) : check_other(request);

	/* Only a command that has found its namespace has an generation. */
	if (likely(!status && request->generation))
		gates_note_prepared(request);
	return status;
}

static void read_done(struct bdev_io *io)
{
	struct target_request *request = io_from_backend(io);

	if (io->may_lend)
		request->answer = io->buffer;
	io->may_lend = false;
	if (likely(!io->status))
		count_success(request, request->namespace, IO_READ, request->length);
	io_finish(request, false, io->status);
}

static void write_done(struct bdev_io *io)
{
	struct target_request *request = io_from_backend(io);

	if (likely(!io->status))
		count_success(request, request->namespace, IO_WRITE, request->length);
	io_finish(request, true, io->status);
}

static void start_read_or_write(struct target_request *request, bool is_write)
{
	io_set_up_transfer(request, is_write, is_write ? write_done : read_done);
	request->io.may_lend = !is_write && request->queue->may_borrow;
	io_begin(request, is_write);
	io_to_backend(request);
}

/* Whether a checked command has been put aside. It is executed, and so checked, again later. */
static inline bool must_wait(struct target_request *request, bool is_write)
{
	if (unlikely(request->is_rate_limited) && rate_limit_blocks(request, io_resume))
		return true;
	if (!is_write)
		return false;
	if (unlikely(write_hold_applies(request->queue))) {
		write_hold_wait(request, io_resume);
		return true;
	}
	return unlikely(namespace_gates(request->namespace) & GATE_RANGE_LOCK) &&
	       range_lock_blocks(request, io_resume);
}

static nvme_status_t check_dataset_ranges(const struct target_request *request)
{
	const struct nvme_dsm_range *ranges = request->data;

	for (uint32_t i = 0; i < range_count_of(&request->sqe); i++) {
		if (ranges[i].nlb &&
		    check_range(request->namespace->bdev, ranges[i].slba, ranges[i].nlb))
			return REFUSED(NVME_SC_LBA_RANGE);
	}
	return NVME_SC_SUCCESS;
}

static void execute_other(struct target_request *request)
{
	nvme_status_t status = check_other(request);
	bool is_write = modifies_data(&request->sqe);

	if (!status && request->sqe.opcode == nvme_cmd_dsm)
		status = check_dataset_ranges(request);
	if (!status && request->sqe.opcode == nvme_cmd_copy)
		status = copy_check_ranges(request);
	if (status)
		request_complete(request, status);
	else if (is_reservation_command(request->sqe.opcode))
		reservation_command_start(request);
	else if (must_wait(request, is_write))
		return;
	else if (request->sqe.opcode == nvme_cmd_compare)
		compare_start(request);
	else if (request->sqe.opcode == nvme_cmd_copy)
		copy_start(request);
	else
		io_start_steps(request);
}

void io_execute(struct target_request *request)
{
	if (unlikely(request->sqe.flags & NVME_SQE_FUSE_MASK)) {
		fused_execute(request);
		return;
	}
	if (unlikely(!is_read_or_write(&request->sqe))) {
		if (is_authentication_command(&request->sqe))
			authentication_execute(request);
		else
			execute_other(request);
		return;
	}

	nvme_status_t status = check_read_or_write(request);
	bool is_write = request->sqe.opcode == nvme_cmd_write;

	if (unlikely(status))
		request_complete(request, status);
	else if (!must_wait(request, is_write))
		start_read_or_write(request, is_write);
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
