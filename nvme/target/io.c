/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The NVM command set, on workers.
 *
 * A command is checked twice: before its data moves, and again when it runs, which may be much
 * later. So nothing is held in between, and nothing that changed in between can do harm: a command
 * fails if its NSID has passed to another namespace meanwhile.
 */
#include "nvme/target/barrier.h"
#include "nvme/target/controller.h"
#include "nvme/target/gates.h"

#define IO_CONTROL_SHIFT 16 /* libnvme's NVME_IO_ flags count from this bit of dword 12 */

static uint64_t first_block_of(const struct nvme_sqe *sqe)
{
	return (uint64_t)sqe->cdw11 << 32 | sqe->cdw10;
}

static uint32_t block_count_of(const struct nvme_sqe *sqe)
{
	return (sqe->cdw12 & UINT16_MAX) + 1;
}

static uint32_t range_count_of(const struct nvme_sqe *sqe)
{
	return (sqe->cdw10 & UINT8_MAX) + 1;
}

static bool has_control_flag(const struct nvme_sqe *sqe, enum nvme_io_control_flags flag)
{
	return sqe->cdw12 >> IO_CONTROL_SHIFT & flag;
}

static bool is_read_or_write(const struct nvme_sqe *sqe)
{
	return sqe->opcode == nvme_cmd_read || sqe->opcode == nvme_cmd_write;
}

static bool modifies_data(const struct nvme_sqe *sqe)
{
	return sqe->opcode != nvme_cmd_read && sqe->opcode != nvme_cmd_flush;
}

uint32_t io_command_effects(uint8_t opcode)
{
	switch (opcode) {
	case nvme_cmd_read:
	case nvme_cmd_flush:
		return NVME_CMD_EFFECTS_CSUPP;
	case nvme_cmd_write:
	case nvme_cmd_write_zeroes:
	case nvme_cmd_dsm:
		return NVME_CMD_EFFECTS_CSUPP | NVME_CMD_EFFECTS_LBCC;
	default:
		return 0;
	}
}

static nvme_status_t check_range(const struct bdev *bdev, uint64_t first_block, uint64_t count)
{
	/* Once, since the size may change. */
	uint64_t size = atomic_load_explicit(&bdev->block_count, memory_order_relaxed);

	if (unlikely(first_block >= size || count > size - first_block))
		return REFUSED(NVME_SC_LBA_RANGE);
	return NVME_SC_SUCCESS;
}

static inline bool find_namespace(struct target_request *request)
{
	request->namespace = queue_find_namespace(request->queue, request->sqe.nsid);
	if (unlikely(!request->namespace))
		return false;

	uint64_t incarnation = namespace_state(request->namespace)->incarnation;

	request->incarnation = request->incarnation ?: incarnation;
	return request->incarnation == incarnation;
}

static inline nvme_status_t check_read_or_write(struct target_request *request)
{
	const struct nvme_sqe *sqe = &request->sqe;

	if (unlikely(!find_namespace(request)))
		return refuse_nsid(request);

	const struct bdev *bdev = request->namespace->bdev;
	uint64_t length = (uint64_t)block_count_of(sqe) * bdev->block_size;
	nvme_status_t refusal = gates_refusal(request);

	if (unlikely(refusal))
		return refusal;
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
	if (sqe->opcode != nvme_cmd_dsm)
		request->length = 0;
	if (sqe->opcode == nvme_cmd_flush && sqe->nsid == NVME_NSID_ALL)
		return NVME_SC_SUCCESS;
	if (!find_namespace(request))
		return refuse_nsid(request);

	nvme_status_t refusal = gates_refusal(request);

	if (refusal)
		return refusal;
	if (sqe->opcode == nvme_cmd_write_zeroes)
		return check_range(request->namespace->bdev, first_block_of(sqe),
				   block_count_of(sqe));
	/* Linux sends room for 256 ranges, however many it uses. */
	if (sqe->opcode == nvme_cmd_dsm &&
	    (request->length < range_count_of(sqe) * sizeof(struct nvme_dsm_range) ||
	     request->length > request->queue->limits->max_io_size))
		return REFUSED(NVME_SC_SGL_INVALID_DATA);
	return NVME_SC_SUCCESS;
}

nvme_status_t io_prepare(struct target_request *request)
{
	const struct nvme_sqe *sqe = &request->sqe;

	request->incarnation = 0;
	if (unlikely(sqe->opcode == nvme_admin_fabrics))
		return sqe->fctype == nvme_fabrics_type_connect ? REFUSED(NVME_SC_CMD_SEQ_ERROR)
								: REFUSED(NVME_SC_INVALID_OPCODE);
	if (unlikely(!sqe_flags_are_valid(sqe)))
		return REFUSED(NVME_SC_INVALID_FIELD);
	return likely(is_read_or_write(sqe)) ? check_read_or_write(request) : check_other(request);
}

static inline void begin(struct target_request *request, bool is_write)
{
	queue_take_reference(request->queue);
	if (is_write) {
		request->queue->writes_in_backend++;
		write_barriers_note_begun(request->queue->thread, request);
	}
}

static inline void finish(struct target_request *request, bool is_write, nvme_status_t status)
{
	struct target_queue *queue = request->queue;

	if (is_write) {
		write_barriers_note_ended(queue->thread, request);
		if (--queue->writes_in_backend == 0 && unlikely(queue->stopped))
			fence_note_writes_ended(queue);
	}
	request_complete(request, status);
	queue_drop_reference(queue);
}

static inline void submit(struct target_request *request)
{
	const struct target_thread *thread = request->queue->thread;

	namespace_hold(request->namespace, thread);
	bdev_submit(thread->bdevs, request->namespace->bdev, &request->io);
}

static inline struct target_request *take_back(struct bdev_io *io)
{
	struct target_request *request = container_of(io, struct target_request, io);

	namespace_let_go(request->namespace, request->queue->thread);
	return request;
}

static void read_done(struct bdev_io *io)
{
	struct target_request *request = take_back(io);

	if (likely(!io->status))
		count_success(request, request->namespace, IO_READ, request->length);
	finish(request, false, io->status);
}

static void write_done(struct bdev_io *io)
{
	struct target_request *request = take_back(io);

	if (likely(!io->status))
		count_success(request, request->namespace, IO_WRITE, request->length);
	finish(request, true, io->status);
}

static bool is_write_through(const struct target_queue *queue)
{
	return atomic_load_explicit(&queue->controller->write_through, memory_order_relaxed);
}

static void start_read_or_write(struct target_request *request, bool is_write)
{
	struct bdev_io *io = &request->io;

	io->operation = is_write ? BDEV_WRITE : BDEV_READ;
	io->force_unit_access = has_control_flag(&request->sqe, NVME_IO_FUA) ||
				(is_write && is_write_through(request->queue));
	io->may_deallocate = false;
	io->first_block = first_block_of(&request->sqe);
	io->block_count = block_count_of(&request->sqe);
	io->buffer = request->data;
	io->done = is_write ? write_done : read_done;
	begin(request, is_write);
	submit(request);
}

/* The other commands are a series of steps. Each of these sets up the next, or returns false. */

static bool next_flush(struct target_request *request)
{
	request->io.operation = BDEV_FLUSH;
	if (request->sqe.nsid != NVME_NSID_ALL)
		return request->next_step++ == 0;
	while (request->next_step < request->queue->max_namespaces) {
		request->namespace = queue_find_namespace(request->queue, ++request->next_step);
		if (request->namespace)
			return true;
	}
	return false;
}

static bool next_write_zeroes(struct target_request *request)
{
	struct bdev_io *io = &request->io;

	io->operation = BDEV_WRITE_ZEROES;
	io->force_unit_access =
		has_control_flag(&request->sqe, NVME_IO_FUA) || is_write_through(request->queue);
	io->may_deallocate = has_control_flag(&request->sqe, NVME_IO_DEAC);
	io->first_block = first_block_of(&request->sqe);
	io->block_count = block_count_of(&request->sqe);
	return request->next_step++ == 0;
}

static bool next_deallocation(struct target_request *request)
{
	const struct nvme_dsm_range *ranges = request->data;
	struct bdev_io *io = &request->io;

	/* The command is advice, so doing nothing is a success. */
	if (!(request->sqe.cdw11 & NVME_DSMGMT_AD) || !request->namespace->bdev->can_deallocate)
		return false;
	while (request->next_step < range_count_of(&request->sqe)) {
		const struct nvme_dsm_range *range = &ranges[request->next_step++];

		io->first_block = range->slba;
		io->block_count = range->nlb;
		if (range->nlb) {
			io->operation = BDEV_DEALLOCATE;
			return true;
		}
	}
	/* Deallocation has no FUA, so with the cache off one flush follows the last range. */
	if (io->operation != BDEV_DEALLOCATE)
		return false;
	io->operation = BDEV_FLUSH;
	return is_write_through(request->queue) && request->namespace->bdev->has_write_cache;
}

static bool next_step(struct target_request *request)
{
	switch (request->sqe.opcode) {
	case nvme_cmd_flush:
		return next_flush(request);
	case nvme_cmd_write_zeroes:
		return next_write_zeroes(request);
	default:
		return next_deallocation(request);
	}
}

static void count_other_success(const struct target_request *request)
{
	const struct nvme_dsm_range *ranges = request->data;
	enum io_kind kind = io_kind_of(request->sqe.opcode);
	uint64_t blocks = kind == IO_WRITE_ZEROES ? block_count_of(&request->sqe) : 0;

	if (request->sqe.nsid == NVME_NSID_ALL) {
		count_success(request, NULL, kind, 0);
		return;
	}
	for (uint32_t i = 0; kind == IO_DEALLOCATE && i < request->next_step; i++)
		blocks += ranges[i].nlb;
	count_success(request, request->namespace, kind,
		      blocks * request->namespace->bdev->block_size);
}

/* A loop and not a chain of callbacks, since a backend may finish each step within the call. */
static void run_steps(struct target_request *request)
{
	struct bdev_io *io = &request->io;

	while (!io->status && next_step(request)) {
		request->submitting = true;
		request->step_done = false;
		submit(request);
		request->submitting = false;
		if (!request->step_done)
			return;
	}
	if (!io->status)
		count_other_success(request);
	finish(request, modifies_data(&request->sqe), io->status);
}

static void step_done(struct bdev_io *io)
{
	struct target_request *request = take_back(io);

	request->step_done = true;
	if (!request->submitting)
		run_steps(request);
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
	if (status) {
		request_complete(request, status);
	} else if (is_write && fence_is_up(request->queue)) {
		fence_hold_write(request);
	} else {
		request->io = (struct bdev_io){.done = step_done};
		request->next_step = 0;
		begin(request, is_write);
		run_steps(request);
	}
}

void io_execute(struct target_request *request)
{
	if (unlikely(!is_read_or_write(&request->sqe))) {
		execute_other(request);
		return;
	}

	nvme_status_t status = check_read_or_write(request);
	bool is_write = request->sqe.opcode == nvme_cmd_write;

	if (unlikely(status))
		request_complete(request, status);
	else if (is_write && unlikely(fence_is_up(request->queue)))
		fence_hold_write(request);
	else
		start_read_or_write(request, is_write);
}
