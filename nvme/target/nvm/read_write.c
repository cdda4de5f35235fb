/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Nearly every command is a valid Read or Write that nothing holds up. It runs straight through
 * this file: prepare, execute, start, done. One test, in plain_namespace(), sends all others to
 * dispatch.c, which knows every case and comes back here to start a Read or Write.
 */
#include "nvme/target/nvm/read_write.h"

#include "nvme/bdev/core/backend.h"
#include "nvme/target/core/command.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/counting.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/statistics.h"
#include "nvme/target/core/status.h"
#include "nvme/target/nvm/backend.h"
#include "nvme/target/ordering/write_hold.h"

/* The command's namespace, or NULL if the command is anything but plain. */
static ALWAYS_INLINE struct target_namespace *plain_namespace(const struct target_request *request)
{
	const struct target_queue *queue = request->queue;
	const struct nvme_sqe *sqe = &request->sqe;

	if (unlikely(!queue->thread || !is_read_or_write(sqe)))
		return NULL;

	struct target_namespace *namespace = queue_find_namespace(queue, sqe->nsid);

	if (unlikely(!namespace))
		return NULL;

	/* Masking and ANA. This is read first, since it publishes a revived namespace's flags. */
	uint64_t rare =
		controller_ns_state(queue->controller, sqe->nsid) ^ NVME_ANA_STATE_OPTIMIZED;

	/* Reservations, rate limits, range locks and write protection. */
	rare |= namespace_flags(namespace) | request->is_rate_limited;
	/* Fused commands. */
	rare |= (sqe->flags ^ NVME_SQE_PSDT_SGL) | queue->expects_second_half;
	/* Stale controllers, and queues that are ending. */
	rare |= host_write_holds(queue->host) | queue->stopped;
	return unlikely(rare) ? NULL : namespace;
}

static ALWAYS_INLINE nvme_status_t check_transfer(const struct target_request *request)
{
	const struct nvme_sqe *sqe = &request->sqe;
	const struct target_namespace *namespace = request->namespace;
	uint64_t length = (uint64_t)block_count_of(sqe) * namespace->block_size;

	if (unlikely(length > request->queue->limits->max_io_size))
		return REFUSED(NVME_SC_INVALID_FIELD);
	if (unlikely(length != request->length))
		return REFUSED(NVME_SC_SGL_INVALID_DATA);
	return check_range(namespace, first_block_of(sqe), block_count_of(sqe));
}

nvme_status_t read_write_check(const struct target_request *request)
{
	return check_transfer(request);
}

bool read_write_prepare_plain(struct target_request *request)
{
	request->namespace = plain_namespace(request);
	if (unlikely(!request->namespace))
		return false;
	request->generation = namespace_state(request->namespace)->generation;
	request->aborts_seen = 0;
	return likely(!check_transfer(request));
}

static __attribute__((noinline)) void end_failed_read(struct target_request *request)
{
	struct target_queue *queue = request->queue;

	if (request->io.status != BDEV_SC_BUFFER_LOST) {
		io_finish(request, false, request->io.status);
	} else if (queue->stopped) {
		io_finish(request, false, NVME_SC_ABORT_QUEUE);
	} else {
		queue->ops->repeat(request);
		queue_drop_reference(queue);
	}
}

static void read_done(struct bdev_io *io)
{
	struct target_request *request = io_from_backend(io);

	request->answer_is_zeros = io->has_omitted_zeros;
	io->may_omit_zeros = false; /* other commands use this `io` to read for themselves */
	if (unlikely(io->status)) {
		end_failed_read(request);
		return;
	}
	count_success(request, request->namespace, IO_READ, request->length);
	io_finish(request, false, NVME_SC_SUCCESS);
}

static void write_done(struct bdev_io *io)
{
	struct target_request *request = io_from_backend(io);

	if (likely(!io->status))
		count_success(request, request->namespace, IO_WRITE, request->length);
	io_finish(request, true, io->status);
}

void read_write_start(struct target_request *request, bool is_write)
{
	io_set_up_transfer(request, is_write, is_write ? write_done : read_done);
	request->io.may_omit_zeros = !is_write && request->queue->sends_zeros;
	io_begin(request, is_write);
	io_to_backend(request);
}

/* The namespace may have been replaced or resized while the command's data was on its way. */
bool read_write_execute_plain(struct target_request *request)
{
	request->namespace = plain_namespace(request);
	if (unlikely(!request->namespace ||
		     namespace_state(request->namespace)->generation != request->generation ||
		     check_range(request->namespace, first_block_of(&request->sqe),
				 block_count_of(&request->sqe))))
		return false;
	read_write_start(request, request->sqe.opcode == nvme_cmd_write);
	return true;
}
