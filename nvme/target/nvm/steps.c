/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/nvm/steps.h"

#include "nvme/target/core/command.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/counting.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/statistics.h"
#include "nvme/target/nvm/backend.h"

/* Each of these sets up the next step, or returns false. */

static bool next_flush(struct target_request *request)
{
	request->io.operation = BDEV_FLUSH;
	if (request->sqe.nsid != NVME_NSID_ALL)
		return request->progress.step++ == 0;
	while (request->progress.step < request->queue->max_namespaces) {
		request->namespace = queue_find_namespace(request->queue, ++request->progress.step);
		if (!request->namespace || controller_ns_state(request->queue->controller,
							       request->progress.step) == NS_HIDDEN)
			continue;
		if (!request->namespace->is_pending)
			return true;
		request->progress.has_skipped_pending = true;
	}
	if (request->progress.has_skipped_pending)
		request->io.status = NVME_STATUS(NVME_SCT_PATH, NVME_SC_ANA_INACCESSIBLE);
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
	return request->progress.step++ == 0;
}

static bool next_deallocation(struct target_request *request)
{
	const struct nvme_dsm_range *ranges = request->data;
	struct bdev_io *io = &request->io;
	bool must_zero =
		namespace_state(request->namespace)->zeroes_promised_until > request->admitted_at;

	/* The command is advice, so doing nothing is a success. */
	if (!(request->sqe.cdw11 & NVME_DSMGMT_AD) ||
	    !(must_zero || request->namespace->io_bdev->can_deallocate))
		return false;
	while (request->progress.step < range_count_of(&request->sqe)) {
		const struct nvme_dsm_range *range = &ranges[request->progress.step++];

		io->first_block = range->slba;
		io->block_count = range->nlb;
		if (range->nlb) {
			io->operation = must_zero ? BDEV_WRITE_ZEROES : BDEV_DEALLOCATE;
			io->may_deallocate = true;
			return true;
		}
	}
	/* Deallocation has no FUA, so with the cache off one flush follows the last range. */
	if (io->operation != BDEV_DEALLOCATE && io->operation != BDEV_WRITE_ZEROES)
		return false;
	io->operation = BDEV_FLUSH;
	return is_write_through(request->queue) && request->namespace->io_bdev->has_write_cache;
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
	for (uint32_t i = 0; kind == IO_DEALLOCATE && i < request->progress.step; i++)
		blocks += ranges[i].nlb;
	count_success(request, request->namespace, kind,
		      blocks * request->namespace->bdev->block_size);
}

/* A loop and not a chain of callbacks, since a backend may finish each step within the call. */
static void run_steps(struct target_request *request)
{
	struct bdev_io *io = &request->io;

	while (!io->status && next_step(request)) {
		request->progress.is_submitting = true;
		request->progress.step_is_done = false;
		io_to_backend(request);
		request->progress.is_submitting = false;
		if (!request->progress.step_is_done)
			return;
	}
	if (!io->status)
		count_other_success(request);
	io_finish(request, modifies_data(&request->sqe), io->status);
}

static void step_done(struct bdev_io *io)
{
	struct target_request *request = io_from_backend(io);

	request->progress.step_is_done = true;
	if (!request->progress.is_submitting)
		run_steps(request);
}

void io_start_steps(struct target_request *request)
{
	request->io = (struct bdev_io){.done = step_done};
	request->progress.step = 0;
	request->progress.has_skipped_pending = false;
	io_begin(request, modifies_data(&request->sqe));
	run_steps(request);
}
