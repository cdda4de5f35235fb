/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An I/O is a series of steps, each one io_uring request. Zeroing tries the cheapest means first
 * and falls through to the next when the file system lacks it:
 *
 *   punch a hole (if allowed) -> zero the range -> write zeros; then sync, for FUA
 *
 * Deallocation is a hint, so it ends after the first; on a block device it is a discard. A FUA read
 * syncs and then reads. After a failure, a probe finds out whether all of the storage is lost.
 *
 * A file that hangs must not hold up the others, so they share nothing that it could use up. Each
 * has its own limits on requests in the kernel, beyond which its I/O waits in its own lists. The
 * ring has no such limit, since the kernel keeps the completions that do not fit, and it may have
 * as many kernel threads as there are requests that block. So an idle file costs only its lists.
 *
 * When the page cache fails to write something back, Linux drops it and tells one caller, once. Of
 * two syncs at a time, the other would succeed. So a file in the page cache has one sync at a time,
 * which serves all that asked before it began, and its FUA writes are a write and then a sync.
 */
#include "nvme/bdev/file/ring.h"

#include "nvme/bdev/file/offload.h"
#include "nvme/support/clock.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <liburing.h>
#include <linux/fs.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#define SUBMISSION_ENTRIES 256
#define COMPLETION_ENTRIES 2048
#define MAX_KERNEL_THREADS 16384
#define REAP_BUDGET 64
#define STOP_PAUSE_MS 1
#define ZEROS_SIZE MIB

enum file_step {
	STEP_TRANSFER,
	STEP_PUNCH_HOLE,
	STEP_ZERO_RANGE,
	STEP_WRITE_ZEROS,
	STEP_SYNC,
	STEP_AWAIT_SYNC, /* another I/O's, perhaps on another thread */

	/* These two are offloaded. io_uring has a discard only from Linux 6.12 on. */
	STEP_DISCARD,
	STEP_PROBE,
};

enum step_kind {
	KIND_TRANSFER,
	KIND_BLOCKING, /* each takes a thread, and more of them at once would gain nothing */
	KIND_COUNT
};

static const unsigned kind_depths[] = {[KIND_TRANSFER] = 256, [KIND_BLOCKING] = 8};

struct file_ring {
	_Alignas(CACHE_LINE) struct bdev_channel channel; /* `waiting` is for a submission entry */
	struct io_uring uring;
	unsigned outstanding; /* prepared and not yet reaped */
	unsigned offloaded;
	unsigned index; /* the thread's */
	struct offload *offload;
	struct offload_results results;
};

/* One file's I/O on one thread. */
struct file_queue {
	_Alignas(CACHE_LINE) struct file_ring *ring;
	unsigned started[KIND_COUNT];
	struct list waiting[KIND_COUNT];
};

struct file_ring_set {
	struct bdev_shared shared;
	struct offload offload;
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
	{.tv_nsec = 5 * MILLISECOND},	{.tv_nsec = 5 * MILLISECOND},
	{.tv_nsec = 5 * MILLISECOND},	{.tv_nsec = 10 * MILLISECOND},
	{.tv_nsec = 10 * MILLISECOND},	{.tv_nsec = 20 * MILLISECOND},
	{.tv_nsec = 20 * MILLISECOND},	{.tv_nsec = 50 * MILLISECOND},
};

static struct __kernel_timespec offload_pause = {.tv_nsec = 10 * MILLISECOND};

static struct file_disk *disk_of(const struct bdev_io *io)
{
	return file_disk_of(io->bdev);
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

static bool is_cached_write(const struct bdev_io *io)
{
	return disk_of(io)->buffered && io->operation != BDEV_READ && !disk_of(io)->is_in_memory;
}

/*
 * Whether to ask for a kernel thread from the start. Otherwise io_uring first tries the transfer on
 * the worker, where FUSE would block. And if it then moves a cached write to a thread, it queues it
 * behind those of all files whose inodes fall in the same one of 64 buckets.
 */
static bool needs_thread(const struct bdev_io *io)
{
	return disk_of(io)->may_block || is_cached_write(io);
}

/* With RWF_DSYNC, an error does not say whether the write or its sync failed. */
static bool syncs_separately(const struct file_disk *disk)
{
	return disk->buffered || disk->may_block;
}

static enum step_kind kind_of(const struct bdev_io *io)
{
	if (io->step == STEP_TRANSFER)
		return is_cached_write(io) ? KIND_BLOCKING : KIND_TRANSFER;
	return io->step == STEP_AWAIT_SYNC ? KIND_TRANSFER : KIND_BLOCKING;
}

/* Only whole sectors are discarded. */
static int run_discard(const struct bdev_io *io)
{
	const struct file_disk *disk = disk_of(io);
	uint64_t start = align_up(bdev_io_offset(io), disk->sector_size);
	uint64_t end =
		(bdev_io_offset(io) + bdev_io_size(io)) / disk->sector_size * disk->sector_size;

	if (start >= end || ioctl(disk->fd, BLKDISCARD, (uint64_t[]){start, end - start}) == 0)
		return 0;
	return errno == EOPNOTSUPP ? 0 : -errno;
}

static int run_probe(const struct bdev_io *io)
{
	file_probe_run(&disk_of(io)->probe);
	return 0;
}

static bool offload_step(struct file_ring *ring, struct bdev_io *io)
{
	bool is_taken =
		offload_submit(ring->offload, io->step == STEP_DISCARD ? run_discard : run_probe,
			       io, &ring->results);

	ring->offloaded += is_taken;
	return is_taken;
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
		if (io->operation == BDEV_WRITE && io->force_unit_access &&
		    !syncs_separately(disk_of(io)))
			sqe->rw_flags = RWF_DSYNC;
		if (needs_thread(io))
			sqe->flags |= IOSQE_ASYNC;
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
		sqe->flags |= IOSQE_ASYNC;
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
	case STEP_DISCARD:
	case STEP_PROBE:
		/* Too many are offloaded, so come back after a pause. */
		io_uring_prep_timeout(sqe, &offload_pause, 0, 0);
		break;
	}
	io_uring_sqe_set_data(sqe, io);
	ring->outstanding++;
}

static struct file_queue *queue_of(const struct file_ring *ring, const struct bdev_io *io)
{
	return &disk_of(io)->queues[ring->index];
}

static void issue(struct file_ring *ring, struct bdev_io *io)
{
	if (unlikely(io->step >= STEP_DISCARD) && offload_step(ring, io))
		return;
	if (io_uring_sq_space_left(&ring->uring) && list_is_empty(&ring->channel.waiting))
		prepare(ring, io);
	else
		list_append(&ring->channel.waiting, &io->waiting);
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

	struct file_queue *queue = queue_of(ring, io);
	enum step_kind kind = kind_of(io);

	if (queue->started[kind] == kind_depths[kind]) {
		list_append(&queue->waiting[kind], &io->waiting);
		return;
	}
	queue->started[kind]++;
	issue(ring, io);
}

/* Passes the step's place on to the next that waits. */
static void end_step(struct file_ring *ring, const struct bdev_io *io)
{
	struct file_queue *queue = queue_of(ring, io);
	enum step_kind kind = kind_of(io);

	if (list_is_empty(&queue->waiting[kind]))
		queue->started[kind]--;
	else
		issue(ring, container_of(list_take_first(&queue->waiting[kind]), struct bdev_io,
					 waiting));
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

static bool is_lack_of_space(int code)
{
	return code == ENOSPC || code == EDQUOT || code == EFBIG;
}

/* Whether a failure may have come from writing a cache back, and so have lost earlier writes. */
static bool may_have_lost_writes(const struct bdev_io *io, int code)
{
	if (code == ECANCELED) /* the kernel had no thread for it, so it never ran */
		return false;
	if (io->step == STEP_SYNC)
		return true;
	/* A direct FUA write ends in a cache flush, unless it is refused from the start. */
	return io->operation == BDEV_WRITE && io->force_unit_access && !disk_of(io)->buffered &&
	       !is_lack_of_space(code) && code != EINVAL && code != EPERM && code != EACCES;
}

/*
 * A sync that could not reach shared storage has lost nothing: the host sends it again through the
 * other daemon. Only the probe can tell, so until then its errno waits in `flush_epoch`.
 */
static void note_failure(struct bdev_io *io, int code)
{
	io->status = bdev_status_from_errno(code, io->operation);
	io->flush_epoch = 0;
	if (!may_have_lost_writes(io, code)) {
		errno = code;
		log_error("%s: I/O failed: %m", io->bdev->source);
	} else if (io->bdev->is_shared) {
		io->flush_epoch = code;
	} else {
		note_sync_failure(io, code);
	}
}

static void finish_failure(struct bdev_io *io)
{
	if (io->flush_epoch && !disk_of(io)->probe.is_lost)
		note_sync_failure(io, (int)io->flush_epoch);
	bdev_io_complete(io, io->status);
}

static void probe_after_failure(struct file_ring *ring, struct bdev_io *io, int code)
{
	const struct file_disk *disk = disk_of(io);

	/* A block device that is gone may have a size of 0, and so no space. */
	if (disk->probe.is_lost || code == ECANCELED ||
	    (is_lack_of_space(code) && !disk->sector_size))
		finish_failure(io);
	else
		start_step(ring, io, STEP_PROBE);
}

static void fail(struct file_ring *ring, struct bdev_io *io, int code)
{
	note_failure(io, code);
	probe_after_failure(ring, io, code);
}

static void finish_sync(struct file_ring *ring, struct bdev_io *io)
{
	io->progress = 0;
	/* With direct I/O, a FUA command's own blocks cannot be among those that were lost. */
	if ((io->operation == BDEV_FLUSH || disk_of(io)->buffered) && disk_of(io)->sync_error)
		bdev_io_complete(io, bdev_status_from_errno(EIO, io->operation));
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
		finish_sync(ring, io);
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
		note_failure(io, -result);
	/* One that never ran is taken back, so that those who wait for it start their own. */
	if (disk_of(io)->buffered)
		disk_of(io)->sync_sequence += result == -ECANCELED ? -1 : 1;
	if (result < 0)
		probe_after_failure(ring, io, -result);
	else
		finish_sync(ring, io);
}

static void finish_data(struct file_ring *ring, struct bdev_io *io)
{
	if (io->force_unit_access &&
	    (io->operation == BDEV_WRITE_ZEROES ||
	     (io->operation == BDEV_WRITE && syncs_separately(disk_of(io)))))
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
		fail(ring, io, -result);
	else
		finish_data(ring, io);
}

static void handle_transfer(struct file_ring *ring, struct bdev_io *io, int result)
{
	if (result < 0) {
		fail(ring, io, -result);
	} else if (result == 0 && !file_guard_passes(&disk_of(io)->guard)) {
		refuse_for_lost_file(io);
	} else if (result == 0) {
		fail(ring, io, ENODATA); /* the device has shrunk */
	} else {
		io->progress += result;
		if (io->progress < bdev_io_size(io))
			start_step(ring, io, io->step);
		else
			finish_data(ring, io);
	}
}

static void handle_result(struct file_ring *ring, struct bdev_io *io, int result)
{
	end_step(ring, io);
	if (result == -EAGAIN || result == -EINTR || io->step >= STEP_DISCARD)
		start_step(ring, io, io->step);
	else if (io->step == STEP_PUNCH_HOLE || io->step == STEP_ZERO_RANGE)
		handle_fallocate(ring, io, result);
	else if (io->step == STEP_AWAIT_SYNC)
		start_or_await_sync(ring, io);
	else if (io->step == STEP_SYNC)
		handle_sync(ring, io, result);
	else
		handle_transfer(ring, io, result);
}

static void handle_offloaded(struct offload_results *results, struct bdev_io *io, int result)
{
	struct file_ring *ring = container_of(results, struct file_ring, results);

	ring->offloaded--;
	end_step(ring, io);
	if (io->step == STEP_PROBE)
		finish_failure(io);
	else if (result < 0)
		fail(ring, io, -result);
	else
		bdev_io_complete(io, NVME_SC_SUCCESS);
}

/* What the kernel does not take now stays in the queue for the next poll. */
static unsigned submit_batch(struct file_ring *ring)
{
	while (io_uring_sq_space_left(&ring->uring) && !list_is_empty(&ring->channel.waiting))
		prepare(ring, container_of(list_take_first(&ring->channel.waiting), struct bdev_io,
					   waiting));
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
	if (unlikely(ring->offloaded))
		reaped += mailbox_deliver(&ring->results.mailbox);
	if (!ring->outstanding && !ring->offloaded && list_is_empty(&ring->channel.waiting))
		bdev_channel_stop(channel);
	return submitted + reaped;
}

static bool ring_needs_polling(const struct bdev_channel *channel)
{
	const struct file_ring *ring = container_of(channel, struct file_ring, channel);

	return io_uring_sq_ready(&ring->uring) || io_uring_cq_ready(&ring->uring) ||
	       io_uring_cq_has_overflow(&ring->uring) || !list_is_empty(&ring->channel.waiting);
}

static enum file_step first_step(const struct bdev_io *io)
{
	switch (io->operation) {
	case BDEV_DEALLOCATE:
		/* On a block device, punching a hole means writing zeros. */
		return disk_of(io)->sector_size && io->bdev->can_deallocate ? STEP_DISCARD
									    : STEP_PUNCH_HOLE;
	case BDEV_WRITE_ZEROES:
		return io->may_deallocate ? STEP_PUNCH_HOLE : STEP_ZERO_RANGE;
	default:
		return STEP_TRANSFER;
	}
}

void file_ring_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	struct file_ring *ring = disk_of(io)->queues[thread->index].ring;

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

/* Returns 0 or a negative errno. Completions signal the thread's `wake_fd`. */
static int start_ring(struct file_ring *ring, const struct bdev_thread *thread,
		      struct offload *offload)
{
	struct io_uring_params params = {.flags = IORING_SETUP_CQSIZE,
					 .cq_entries = COMPLETION_ENTRIES};

	*ring = (struct file_ring){
		.channel = {.poll = ring_poll, .needs_polling = ring_needs_polling},
		.index = thread->index,
		.offload = offload,
		.results = {.mailbox.wake_fd = thread->wake_fd, .done = handle_offloaded},
	};
	bdev_channel_init(&ring->channel);

	int result = io_uring_queue_init_params(SUBMISSION_ENTRIES, &ring->uring, &params);

	if (result < 0)
		return result;
	/* By default there are four for each core, which one file could take. */
	result = io_uring_register_iowq_max_workers(
		&ring->uring, (unsigned[]){MAX_KERNEL_THREADS, MAX_KERNEL_THREADS});
	if (result >= 0)
		result = io_uring_register_eventfd(&ring->uring, thread->wake_fd);
	if (result < 0)
		io_uring_queue_exit(&ring->uring);
	return result;
}

static void drop_offloaded(struct offload_results *results, struct bdev_io *io, int result)
{
	(void)io;
	(void)result;
	container_of(results, struct file_ring, results)->offloaded--;
}

/* Waits for the requests that the kernel or another thread still has, without calling `done`. */
static void stop_ring(struct file_ring *ring)
{
	ring->results.done = drop_offloaded;
	while (ring->offloaded) {
		if (!mailbox_deliver(&ring->results.mailbox))
			poll(NULL, 0, STOP_PAUSE_MS);
	}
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
	struct file_ring_set *all = container_of(shared, struct file_ring_set, shared);

	stop_rings(shared);
	offload_stop(&all->offload);
	free(all);
}

static struct bdev_shared *create_rings(struct bdev_set *set, struct error *error)
{
	struct file_ring_set *all =
		aligned_alloc(CACHE_LINE, sizeof(*all) + set->thread_count * sizeof(all->rings[0]));
	int result = all ? offload_start(&all->offload) : -ENOMEM;

	if (result < 0) {
		free(all);
	} else {
		for (all->count = 0; all->count < set->thread_count; all->count++) {
			result = start_ring(&all->rings[all->count], &set->threads[all->count],
					    &all->offload);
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
			  : "raise the limits on locked memory, open files and threads");
	return NULL;
}

int file_ring_attach(struct file_disk *disk, struct bdev_set *set, struct error *error)
{
	static const struct bdev_shared_ops ops = {
		.create = create_rings, .stop = stop_rings, .destroy = destroy_rings};
	struct bdev_shared *shared = bdev_set_get_shared(set, &ops, error);

	if (!shared)
		return error_prefix(error, "%s", disk->bdev.source);
	disk->queues = aligned_alloc(CACHE_LINE, set->thread_count * sizeof(*disk->queues));
	if (!disk->queues)
		return error_set(error, -ENOMEM, "%s: out of memory", disk->bdev.source);
	for (unsigned i = 0; i < set->thread_count; i++) {
		struct file_queue *queue = &disk->queues[i];

		*queue = (struct file_queue){
			.ring = &container_of(shared, struct file_ring_set, shared)->rings[i]};
		for (unsigned kind = 0; kind < KIND_COUNT; kind++)
			list_init(&queue->waiting[kind]);
	}
	return 0;
}
