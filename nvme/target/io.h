/* SPDX-License-Identifier: BSD-3-Clause */
/* What the files of the NVM command set share: fields of commands, and the way to a backend. */
#pragma once

#include "nvme/target/controller.h"
#include "nvme/target/write_drain.h"

#define IO_CONTROL_SHIFT 16 /* libnvme's NVME_IO_ flags count from this bit of dword 12 */

static inline uint64_t first_block_of(const struct nvme_sqe *sqe)
{
	return (uint64_t)sqe->cdw11 << 32 | sqe->cdw10;
}

static inline uint32_t block_count_of(const struct nvme_sqe *sqe)
{
	return (sqe->cdw12 & UINT16_MAX) + 1;
}

static inline uint32_t range_count_of(const struct nvme_sqe *sqe)
{
	return (sqe->cdw10 & UINT8_MAX) + 1;
}

static inline bool has_control_flag(const struct nvme_sqe *sqe, enum nvme_io_control_flags flag)
{
	return sqe->cdw12 >> IO_CONTROL_SHIFT & flag;
}

static inline bool modifies_data(const struct nvme_sqe *sqe)
{
	return sqe->opcode != nvme_cmd_read && sqe->opcode != nvme_cmd_flush &&
	       sqe->opcode != nvme_cmd_compare;
}

static inline bool ranges_overlap(uint64_t first, uint64_t count, uint64_t other_first,
				  uint64_t other_count)
{
	return MAX(first, other_first) < MIN(first + count, other_first + other_count);
}

static inline nvme_status_t check_range(const struct bdev *bdev, uint64_t first_block,
					uint64_t count)
{
	/* Once, since the size may change. */
	uint64_t size = atomic_load_explicit(&bdev->block_count, memory_order_relaxed);

	if (unlikely(first_block >= size || count > size - first_block))
		return REFUSED(NVME_SC_LBA_RANGE);
	return NVME_SC_SUCCESS;
}

static inline bool is_write_through(const struct target_queue *queue)
{
	return atomic_load_explicit(&queue->controller->write_through, memory_order_relaxed);
}

/* Sets up the backend's I/O for a Read or Write. */
static inline void io_set_up_transfer(struct target_request *request, bool is_write,
				      void (*done)(struct bdev_io *io))
{
	struct bdev_io *io = &request->io;

	io->operation = is_write ? BDEV_WRITE : BDEV_READ;
	io->force_unit_access = has_control_flag(&request->sqe, NVME_IO_FUA) ||
				(is_write && is_write_through(request->queue));
	io->may_deallocate = false;
	io->first_block = first_block_of(&request->sqe);
	io->block_count = block_count_of(&request->sqe);
	io->buffer = request->data;
	io->done = done;
}

static inline void io_begin(struct target_request *request, bool is_write)
{
	queue_take_reference(request->queue);
	if (is_write) {
		request->queue->writes_in_backend++;
		write_drains_note_begun(request->queue->thread, request);
	}
}

static inline void io_finish(struct target_request *request, bool is_write, nvme_status_t status)
{
	struct target_queue *queue = request->queue;

	if (is_write) {
		write_drains_note_ended(queue->thread, request);
		if (--queue->writes_in_backend == 0 && unlikely(queue->stopped))
			write_hold_note_writes_ended(queue);
	}
	request_complete(request, status);
	queue_drop_reference(queue);
}

static inline void io_to_backend(struct target_request *request)
{
	const struct target_thread *thread = request->queue->thread;

	namespace_get(request->namespace, thread);
	bdev_submit(thread->bdevs, request->namespace->bdev, &request->io);
}

static inline struct target_request *io_from_backend(struct bdev_io *io)
{
	struct target_request *request = container_of(io, struct target_request, io);

	namespace_put(request->namespace, request->queue->thread);
	return request;
}

/* io.c: all that can be checked without the data. Sets `namespace`. */
nvme_status_t io_check(struct target_request *request);

void io_note_prepared(struct target_request *request);

/* io_steps.c: runs a checked Flush, Write Zeroes or Dataset Management. */
void io_start_steps(struct target_request *request);

/* Whether a command that has been checked, data and all, may change any of these blocks. */
bool io_modifies_blocks(const struct target_request *request, uint64_t first, uint64_t count);

/* compare.c. The second leaves the outcome in `io.status`, and the request to `compared`. */
void compare_start(struct target_request *request);
void compare_blocks(struct target_request *request,
		    void (*compared)(struct target_request *request));

/* copy.c. What takes ranges needs the command's data. */
nvme_status_t copy_check_command(const struct target_request *request);
nvme_status_t copy_check_ranges(const struct target_request *request);
uint32_t copy_block_count(const struct target_request *request);
void copy_start(struct target_request *request);
void copy_describe_namespace(const struct bdev *bdev, struct nvme_id_ns *id);
