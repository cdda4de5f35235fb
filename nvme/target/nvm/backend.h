/* SPDX-License-Identifier: BSD-3-Clause */
/* The way of a command to a backend and back, on its worker. */
#pragma once

#include "nvme/bdev/core/health.h"
#include "nvme/target/core/command.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/namespace.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/thread.h"
#include "nvme/target/ordering/write_drain.h"
#include "nvme/target/ordering/write_hold.h"

static inline nvme_status_t check_range(const struct target_namespace *namespace,
					uint64_t first_block, uint64_t count)
{
	/* Read once, since the control thread may resize the device. */
	uint64_t size = atomic_load_explicit(&namespace->block_count, memory_order_relaxed);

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

/* From here to io_finish(), the end of the queue waits for the command, and so do write drains. */
static inline void io_begin(struct target_request *request, bool is_write)
{
	queue_take_reference(request->queue);
	if (is_write) {
		atomic_bool *has_written =
			&request->queue->host->has_written[request->sqe.nsid - 1];

		if (unlikely(!atomic_load_explicit(has_written, memory_order_relaxed)))
			atomic_store_explicit(has_written, true, memory_order_relaxed);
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

/* For I/O that has waited in its backend: see `recheck` in struct bdev_io. */
nvme_status_t io_recheck(const struct bdev_io *io);

/* One operation, of which a command may have several. Its `done` calls io_from_backend(). */
static inline void io_to_backend(struct target_request *request)
{
	const struct target_thread *thread = request->queue->thread;

	namespace_get(request->namespace, thread);
	request->io.recheck = io_recheck;
	bdev_submit(thread->bdevs, request->namespace->io_bdev, &request->io);
}

static inline struct target_request *io_from_backend(struct bdev_io *io)
{
	struct target_request *request = container_of(io, struct target_request, io);

	/* Only a path error has a host try its other paths. The ANA state follows within a tick. */
	if (unlikely(io->status) && request->namespace->may_fail_over &&
	    bdev_get_reach(request->namespace->bdev) == BDEV_LOST)
		io->status = NVME_STATUS(NVME_SCT_PATH, NVME_SC_ANA_INACCESSIBLE);
	namespace_put(request->namespace, request->queue->thread);
	return request;
}
