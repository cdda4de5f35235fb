/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An I/O is a series of steps, each one io_uring request. Zeroing tries the cheapest means first
 * and falls through to the next when the file system lacks it:
 *
 *   punch a hole (if allowed) -> zero the range -> write zeros; then sync, for FUA
 *
 * Deallocation is a hint, so it ends after the first. A FUA read syncs and then reads. At most
 * RING_DEPTH requests are out, so neither queue can overflow; further I/Os wait in a list.
 *
 * When the page cache fails to write something back, Linux drops it and tells one caller, once. Of
 * two syncs at a time, the other would succeed. So a file in the page cache has one sync at a time,
 * which serves all that asked before it began, and its FUA writes are a write and then a sync.
 */
#include "nvme/bdev/file/ring.h"

#include "nvme/support/clock.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <liburing.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#define RING_DEPTH 256
#define REAP_BUDGET 64
#define ZEROS_SIZE MIB

enum file_step {
	STEP_TRANSFER,
	STEP_PUNCH_HOLE,
	STEP_ZERO_RANGE,
	STEP_WRITE_ZEROS,
	STEP_SYNC,
	STEP_AWAIT_SYNC, /* another I/O's, perhaps on another thread */
};

struct file_ring {
	_Alignas(CACHE_LINE) struct bdev_channel channel;
	struct io_uring uring;
	unsigned outstanding; /* prepared and not yet reaped */
};

struct file_ring_set {
	struct bdev_shared shared;
	unsigned count;
	struct file_ring rings[]; /* by thread */
};

/* Never written. It is not const so that it takes no room in the program file. */
static _Alignas(4096) uint8_t zeros[ZEROS_SIZE];

/* The growing waits for another I/O's sync. `parts_in_flight` counts those that have passed. */
static struct __kernel_timespec sync_poll_delays[] = {
	{.tv_nsec = 50 * MICROSECOND},	{.tv_nsec = 200 * MICROSECOND},
	{.tv_nsec = 500 * MICROSECOND}, {.tv_nsec = MILLISECOND},
	{.tv_nsec = 2 * MILLISECOND},	{.tv_nsec = 5 * MILLISECOND},
};

static struct file_disk *disk_of(const struct bdev_io *io)
{
	return container_of(io->bdev, struct file_disk, bdev);
}

static void refuse_for_lost_file(struct bdev_io *io)
{
	bdev_io_complete(io, bdev_status_from_errno(ENODEV, io->operation));
}

/* A write to a deleted or truncated file is not durable, even after a successful sync. */
static void complete_as_durable(struct bdev_io *io)
{
	if (file_guard_passes(&disk_of(io)->guard))
		bdev_io_complete(io, NVME_SC_SUCCESS);
	else
		refuse_for_lost_file(io);
}

static void prepare(struct file_ring *ring, struct bdev_io *io)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&ring->uring);
	uint64_t offset = bdev_io_offset(io) + io->progress;
	uint64_t size = bdev_io_size(io) - io->progress;
	int fd = disk_of(io)->fd;

	switch ((enum file_step)io->step) {
	case STEP_TRANSFER:
		io_uring_prep_rw(io->operation == BDEV_READ ? IORING_OP_READ : IORING_OP_WRITE, sqe,
				 fd, (uint8_t *)io->buffer + io->progress, size, offset);
		if (io->operation == BDEV_WRITE && io->force_unit_access && !disk_of(io)->buffered)
			sqe->rw_flags = RWF_DSYNC;
		break;
	case STEP_PUNCH_HOLE:
		io_uring_prep_fallocate(sqe, fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
					size);
		break;
	case STEP_ZERO_RANGE:
		io_uring_prep_fallocate(sqe, fd, FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE, offset,
					size);
		break;
	case STEP_WRITE_ZEROS:
		io_uring_prep_write(sqe, fd, zeros, MIN(size, ZEROS_SIZE), offset);
		break;
	case STEP_SYNC:
		io_uring_prep_fsync(sqe, fd, IORING_FSYNC_DATASYNC);
		break;
	case STEP_AWAIT_SYNC:
		io_uring_prep_timeout(sqe,
				      &sync_poll_delays[MIN(io->parts_in_flight,
							    ARRAY_SIZE(sync_poll_delays) - 1)],
				      0, 0);
		io->parts_in_flight++;
		break;
	}
	io_uring_sqe_set_data(sqe, io);
	ring->outstanding++;
}

static void start_step(struct file_ring *ring, struct bdev_io *io, enum file_step step)
{
	if (step == STEP_PUNCH_HOLE && disk_of(io)->cannot_punch_hole)
		step = STEP_ZERO_RANGE;
	if (step == STEP_ZERO_RANGE && io->operation == BDEV_DEALLOCATE) {
		bdev_io_complete(io, NVME_SC_SUCCESS);
		return;
	}
	if (step == STEP_ZERO_RANGE && disk_of(io)->cannot_zero_range)
		step = STEP_WRITE_ZEROS;
	io->step = step;
	if (ring->outstanding < RING_DEPTH && list_is_empty(&ring->channel.waiting))
		prepare(ring, io);
	else
		list_append(&ring->channel.waiting, &io->waiting);
}

static void note_sync_failure(struct bdev_io *io, int code)
{
	int none = 0;

	errno = code;
	if (atomic_compare_exchange_strong(&disk_of(io)->sync_error, &none, code))
		log_error("%s: cannot sync: %m; writes may be lost, so every Flush fails until the "
			  "file is opened again",
			  io->bdev->source);
}

static void fail(struct bdev_io *io, int code)
{
	/* A direct FUA write may have failed in its cache flush, and lost other writes too. */
	if (io->operation == BDEV_WRITE && io->force_unit_access && code == EIO &&
	    !disk_of(io)->buffered)
		note_sync_failure(io, code);
	errno = code;
	log_error("%s: I/O failed: %m", io->bdev->source);
	bdev_io_complete(io, bdev_status_from_errno(code, io->operation));
}

static void finish_sync(struct file_ring *ring, struct bdev_io *io, int code)
{
	/* With direct I/O, a FUA command's own blocks cannot be among those that were lost. */
	if (!code && (io->operation == BDEV_FLUSH || disk_of(io)->buffered))
		code = disk_of(io)->sync_error ? EIO : 0;
	io->progress = 0;
	if (code)
		bdev_io_complete(io, bdev_status_from_errno(code, io->operation));
	else if (io->operation == BDEV_READ)
		start_step(ring, io, STEP_TRANSFER);
	else
		complete_as_durable(io);
}

/* `progress` is the `sync_sequence` at which a sync that began after this request has ended. */
static void start_or_await_sync(struct file_ring *ring, struct bdev_io *io)
{
	_Atomic uint64_t *edges = &disk_of(io)->sync_sequence;
	uint64_t seen = *edges;

	if (seen >= io->progress)
		finish_sync(ring, io, 0);
	else if (seen % 2 == 0 && atomic_compare_exchange_strong(edges, &seen, seen + 1))
		start_step(ring, io, STEP_SYNC);
	else
		start_step(ring, io, STEP_AWAIT_SYNC);
}

static void start_sync(struct file_ring *ring, struct bdev_io *io)
{
	if (!disk_of(io)->buffered) {
		start_step(ring, io, STEP_SYNC);
		return;
	}
	io->progress = align_up(disk_of(io)->sync_sequence, 2) + 2;
	start_or_await_sync(ring, io);
}

static void handle_sync(struct file_ring *ring, struct bdev_io *io, int result)
{
	if (result < 0)
		note_sync_failure(io, -result);
	if (disk_of(io)->buffered)
		disk_of(io)->sync_sequence++;
	finish_sync(ring, io, -result);
}

static void finish_data(struct file_ring *ring, struct bdev_io *io)
{
	if (io->force_unit_access && (io->operation == BDEV_WRITE_ZEROES ||
				      (io->operation == BDEV_WRITE && disk_of(io)->buffered)))
		start_sync(ring, io);
	else if (io->force_unit_access)
		complete_as_durable(io);
	else
		bdev_io_complete(io, NVME_SC_SUCCESS);
}

static void handle_fallocate(struct file_ring *ring, struct bdev_io *io, int result)
{
	struct file_disk *disk = disk_of(io);
	bool punched = io->step == STEP_PUNCH_HOLE;

	if (result == -EOPNOTSUPP)
		atomic_store(punched ? &disk->cannot_punch_hole : &disk->cannot_zero_range, true);
	/* EINVAL: a block device wants this range aligned to its own, larger blocks. */
	if (result == -EOPNOTSUPP || result == -EINVAL)
		start_step(ring, io, punched ? STEP_ZERO_RANGE : STEP_WRITE_ZEROS);
	else if (result < 0)
		fail(io, -result);
	else
		finish_data(ring, io);
}

static void handle_result(struct file_ring *ring, struct bdev_io *io, int result)
{
	if (result == -EAGAIN || result == -EINTR) {
		start_step(ring, io, io->step);
	} else if (io->step == STEP_PUNCH_HOLE || io->step == STEP_ZERO_RANGE) {
		handle_fallocate(ring, io, result);
	} else if (io->step == STEP_AWAIT_SYNC) {
		start_or_await_sync(ring, io);
	} else if (io->step == STEP_SYNC) {
		handle_sync(ring, io, result);
	} else if (result < 0) {
		fail(io, -result);
	} else if (result == 0 && !file_guard_passes(&disk_of(io)->guard)) {
		refuse_for_lost_file(io);
	} else if (result == 0) {
		fail(io, ENODATA); /* the device has shrunk */
	} else {
		io->progress += result;
		if (io->progress < bdev_io_size(io))
			start_step(ring, io, io->step);
		else
			finish_data(ring, io);
	}
}

/* What the kernel does not take now stays in the queue for the next poll. */
static unsigned submit_batch(struct file_ring *ring)
{
	while (ring->outstanding < RING_DEPTH && !list_is_empty(&ring->channel.waiting)) {
		struct bdev_io *io = list_first(&ring->channel.waiting, struct bdev_io, waiting);

		list_remove(&io->waiting);
		prepare(ring, io);
	}
	if (!io_uring_sq_ready(&ring->uring))
		return 0;

	int submitted = io_uring_submit(&ring->uring);

	return MAX(submitted, 0);
}

static unsigned ring_poll(struct bdev_channel *channel, uint64_t now)
{
	struct file_ring *ring = container_of(channel, struct file_ring, channel);
	unsigned submitted = submit_batch(ring), reaped = 0;
	struct io_uring_cqe *cqe;

	(void)now;
	for (; reaped < REAP_BUDGET && io_uring_peek_cqe(&ring->uring, &cqe) == 0; reaped++) {
		struct bdev_io *io = io_uring_cqe_get_data(cqe);
		int result = cqe->res;

		io_uring_cqe_seen(&ring->uring, cqe);
		ring->outstanding--;
		handle_result(ring, io, result);
	}
	if (!ring->outstanding && list_is_empty(&ring->channel.waiting))
		bdev_channel_stop(channel);
	return submitted + reaped;
}

static bool ring_needs_polling(const struct bdev_channel *channel)
{
	const struct file_ring *ring = container_of(channel, struct file_ring, channel);

	return io_uring_sq_ready(&ring->uring) || io_uring_cq_ready(&ring->uring) ||
	       (ring->outstanding < RING_DEPTH && !list_is_empty(&ring->channel.waiting));
}

static enum file_step first_step(const struct bdev_io *io)
{
	switch (io->operation) {
	case BDEV_DEALLOCATE:
		return STEP_PUNCH_HOLE;
	case BDEV_WRITE_ZEROES:
		return io->may_deallocate ? STEP_PUNCH_HOLE : STEP_ZERO_RANGE;
	default:
		return STEP_TRANSFER;
	}
}

void file_ring_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	struct file_ring *ring = &disk_of(io)->rings[thread->index];

	if (unlikely(!file_guard_passed_recently(&disk_of(io)->guard))) {
		refuse_for_lost_file(io);
		return;
	}
	bdev_channel_start(thread, &ring->channel);
	if (io->operation == BDEV_FLUSH || (io->operation == BDEV_READ && io->force_unit_access))
		start_sync(ring, io);
	else
		start_step(ring, io, first_step(io));
}

/* Returns 0 or a negative errno. Completions signal `wake_fd`. */
static int start_ring(struct file_ring *ring, int wake_fd)
{
	*ring = (struct file_ring){
		.channel = {.poll = ring_poll, .needs_polling = ring_needs_polling},
	};
	bdev_channel_init(&ring->channel);

	int result = io_uring_queue_init(RING_DEPTH, &ring->uring, 0);

	if (result < 0)
		return result;
	result = io_uring_register_eventfd(&ring->uring, wake_fd);
	if (result < 0)
		io_uring_queue_exit(&ring->uring);
	return result;
}

/* Waits for the requests that the kernel still has, without calling `done`. */
static void stop_ring(struct file_ring *ring)
{
	ring->outstanding -= io_uring_sq_ready(&ring->uring);
	while (ring->outstanding) {
		struct io_uring_cqe *cqe;
		int result = io_uring_wait_cqe(&ring->uring, &cqe);

		if (result == -EINTR)
			continue;
		if (result < 0)
			break;
		io_uring_cqe_seen(&ring->uring, cqe);
		ring->outstanding--;
	}
	io_uring_queue_exit(&ring->uring);
}

static void stop_rings(struct bdev_shared *shared)
{
	struct file_ring_set *all = container_of(shared, struct file_ring_set, shared);

	while (all->count)
		stop_ring(&all->rings[--all->count]);
}

static void destroy_rings(struct bdev_shared *shared)
{
	stop_rings(shared);
	free(container_of(shared, struct file_ring_set, shared));
}

static struct bdev_shared *create_rings(struct bdev_set *set, struct error *error)
{
	struct file_ring_set *all =
		aligned_alloc(CACHE_LINE, sizeof(*all) + set->thread_count * sizeof(all->rings[0]));
	int result = -ENOMEM;

	if (all) {
		for (all->count = 0; all->count < set->thread_count; all->count++) {
			result = start_ring(&all->rings[all->count],
					    set->threads[all->count].wake_fd);
			if (result < 0)
				break;
		}
		if (all->count == set->thread_count)
			return &all->shared;
		destroy_rings(&all->shared);
	}
	error_set(error, result, "files need io_uring, which cannot start: %s; %s",
		  strerror(-result),
		  result == -EPERM || result == -ENOSYS
			  ? "allow it (sysctl kernel.io_uring_disabled, or the seccomp profile)"
			  : "raise the limits on locked memory and open files");
	return NULL;
}

int file_ring_attach(struct file_disk *disk, struct bdev_set *set, struct error *error)
{
	static const struct bdev_shared_ops ops = {
		.create = create_rings, .stop = stop_rings, .destroy = destroy_rings};
	struct bdev_shared *shared = bdev_set_get_shared(set, &ops, error);

	if (!shared)
		return error_prefix(error, "%s", disk->bdev.source);
	disk->rings = container_of(shared, struct file_ring_set, shared)->rings;
	return 0;
}
