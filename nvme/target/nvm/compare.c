/* SPDX-License-Identifier: BSD-3-Clause */
/* Compare: reads the blocks chunk by chunk, and stops at the first that differs. */
#include "nvme/target/nvm/compare.h"

#include "nvme/target/core/command.h"
#include "nvme/target/core/counting.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/statistics.h"
#include "nvme/target/core/status.h"
#include "nvme/target/nvm/backend.h"
#include "nvme/target/nvm/bounce_buffer.h"

#include <string.h>

static void read_chunk(struct target_request *request, nvme_status_t status);

static void chunk_read(struct bdev_io *io)
{
	struct target_request *request = io_from_backend(io);
	size_t block_size = request->namespace->bdev->block_size;
	const uint8_t *expected =
		(uint8_t *)request->data + request->progress.blocks_done * block_size;

	if (!io->status && memcmp(io->buffer, expected, io->block_count * block_size) != 0)
		io->status = STATUS_COMPARE_FAILED;
	request->progress.blocks_done += io->block_count;
	bounce_buffer_put(request);
	if (!io->status && request->progress.blocks_done < block_count_of(&request->sqe)) {
		bounce_buffer_get_later(request, read_chunk);
		return;
	}
	namespace_release(request->namespace, request->queue->thread);
	if (!io->status)
		count_success(request, request->namespace, IO_COMPARE, request->length);
	request->progress.compared(request);
}

static void read_chunk(struct target_request *request, nvme_status_t status)
{
	uint32_t done = request->progress.blocks_done;

	(void)status;
	request->io.first_block = first_block_of(&request->sqe) + done;
	request->io.block_count =
		bounce_buffer_chunk_blocks(request, block_count_of(&request->sqe) - done);
	io_to_backend(request);
}

void compare_blocks(struct target_request *request,
		    void (*compared)(struct target_request *request))
{
	request->io = (struct bdev_io){
		.operation = BDEV_READ,
		.force_unit_access = has_control_flag(&request->sqe, NVME_IO_FUA),
		.done = chunk_read,
	};
	request->progress.compared = compared;
	request->progress.blocks_done = 0;
	namespace_hold(request->namespace, request->queue->thread);
	bounce_buffer_get(request, read_chunk);
}

static void finish(struct target_request *request)
{
	io_finish(request, false, request->io.status);
}

void compare_start(struct target_request *request)
{
	io_begin(request, false);
	compare_blocks(request, finish);
}
