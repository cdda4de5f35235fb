/* SPDX-License-Identifier: BSD-3-Clause */
/* Copy, within a namespace: each source range is read and written chunk by chunk, in order. */
#include "nvme/target/nvm/copy.h"

#include "nvme/target/core/command.h"
#include "nvme/target/core/counting.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/statistics.h"
#include "nvme/target/core/status.h"
#include "nvme/target/nvm/backend.h"
#include "nvme/target/nvm/bounce_buffer.h"

#define MAX_RANGES 128 /* a page of descriptors */
#define MAX_BYTES (16 * MIB)
#define FORMAT_SHIFT 8
#define FORMAT_MASK 0xf
#define SC_OVERLAPPING_RANGE 0x87 /* newer than libnvme */

static uint32_t max_blocks(const struct bdev *bdev)
{
	return MAX_BYTES / bdev->block_size;
}

void copy_describe_namespace(const struct bdev *bdev, struct nvme_id_ns *id)
{
	id->mssrl = id->mcl = max_blocks(bdev);
	id->msrc = MAX_RANGES - 1;
}

nvme_status_t copy_check_command(const struct target_request *request)
{
	const struct nvme_sqe *sqe = &request->sqe;

	if (sqe->cdw12 >> FORMAT_SHIFT & FORMAT_MASK)
		return REFUSED(NVME_SC_INVALID_FIELD);
	if (copy_range_count(sqe) > MAX_RANGES)
		return REFUSED_SPECIFIC(NVME_SC_CMD_SIZE_LIMIT_EXCEEDED);
	/* A host may send room for more ranges than it uses. */
	if (request->length < copy_range_count(sqe) * sizeof(struct nvme_copy_range) ||
	    request->length > request->queue->limits->max_io_size)
		return REFUSED(NVME_SC_SGL_INVALID_DATA);
	return NVME_SC_SUCCESS;
}

nvme_status_t copy_check_ranges(const struct target_request *request)
{
	const struct nvme_copy_range *ranges = request->data;
	const struct target_namespace *namespace = request->namespace;
	uint64_t destination = first_block_of(&request->sqe);
	uint32_t blocks = copy_block_count(&request->sqe, request->data);
	bool overlaps = false;

	if (blocks > max_blocks(namespace->bdev))
		return REFUSED_SPECIFIC(NVME_SC_CMD_SIZE_LIMIT_EXCEEDED);
	if (check_range(namespace, destination, blocks))
		return REFUSED(NVME_SC_LBA_RANGE);
	for (uint32_t i = 0; i < copy_range_count(&request->sqe); i++) {
		if (check_range(namespace, ranges[i].slba, copy_range_blocks(&ranges[i])))
			return REFUSED(NVME_SC_LBA_RANGE);
		overlaps |= ranges_overlap(ranges[i].slba, copy_range_blocks(&ranges[i]),
					   destination, blocks);
	}
	/* The outcome would depend on the size of our chunks. */
	return overlaps ? REFUSED_SPECIFIC(SC_OVERLAPPING_RANGE) : NVME_SC_SUCCESS;
}

static const struct nvme_copy_range *current_range(const struct target_request *request)
{
	return (const struct nvme_copy_range *)request->data + request->progress.step;
}

static void finish(struct target_request *request, nvme_status_t status)
{
	struct target_namespace *namespace = request->namespace;

	bounce_buffer_put(request);
	namespace_release(namespace, request->queue->thread);
	if (status)
		request->cqe.result =
			request->progress.step; /* the first range that was not copied */
	else
		count_success(request, namespace, IO_COPY,
			      (uint64_t)request->progress.blocks_done *
				      namespace->bdev->block_size);
	io_finish(request, true, status);
}

static void read_chunk(struct target_request *request, nvme_status_t status);

static void chunk_written(struct bdev_io *io)
{
	struct target_request *request = io_from_backend(io);
	struct request_progress *progress = &request->progress;

	if (io->status) {
		finish(request, io->status);
		return;
	}
	progress->blocks_done += io->block_count;
	progress->blocks_done_in_range += io->block_count;
	if (progress->blocks_done_in_range == copy_range_blocks(current_range(request))) {
		progress->blocks_done_in_range = 0;
		request->progress.step++;
	}
	if (request->progress.step == copy_range_count(&request->sqe)) {
		finish(request, NVME_SC_SUCCESS);
		return;
	}
	bounce_buffer_put(request);
	bounce_buffer_get_later(request, read_chunk);
}

static void chunk_read(struct bdev_io *io)
{
	struct target_request *request = io_from_backend(io);

	if (io->status) {
		finish(request, io->status);
		return;
	}
	io->operation = BDEV_WRITE;
	io->force_unit_access =
		has_control_flag(&request->sqe, NVME_IO_FUA) || is_write_through(request->queue);
	io->first_block = first_block_of(&request->sqe) + request->progress.blocks_done;
	io->done = chunk_written;
	io_to_backend(request);
}

static void read_chunk(struct target_request *request, nvme_status_t status)
{
	const struct nvme_copy_range *range = current_range(request);
	uint32_t done = request->progress.blocks_done_in_range;
	struct bdev_io *io = &request->io;

	(void)status;
	/*
	 * Stop early: the host's new writes are held until this ends, and it will send the Copy
	 * again.
	 */
	if (request->queue->stopped) {
		finish(request, NVME_SC_ABORT_QUEUE);
		return;
	}
	io->operation = BDEV_READ;
	io->force_unit_access = false;
	io->first_block = range->slba + done;
	io->block_count = bounce_buffer_chunk_blocks(request, copy_range_blocks(range) - done);
	io->done = chunk_read;
	io_to_backend(request);
}

void copy_start(struct target_request *request)
{
	request->io = (struct bdev_io){0};
	request->progress.step = 0;
	request->progress.blocks_done = request->progress.blocks_done_in_range = 0;
	io_begin(request, true);
	namespace_hold(request->namespace, request->queue->thread);
	bounce_buffer_get(request, read_chunk);
}
