/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An I/O is a series of steps, each one request. Zeroing tries the cheapest means first and falls
 * through to the next when the file system lacks it:
 *
 *   punch a hole (if allowed) -> zero the range -> write zeros; then sync, for FUA
 *
 * Deallocation is a hint, so it ends after the first; on a block device it is a discard. A FUA read
 * syncs and then reads. After a failure, a probe finds out whether all of the storage is lost.
 *
 * With FUA, `parts_in_flight` is how many of the file's syncs had failed when the I/O began.
 */
#include "nvme/bdev/file/steps.h"

#include "nvme/bdev/file/sync.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#define ZEROS_SIZE MIB
#define MAX_IMMEDIATE_READ (64 * KIB)

enum file_step {
	STEP_TRANSFER,
	STEP_POLLED_TRANSFER,
	STEP_PUNCH_HOLE,
	STEP_ZERO_RANGE,
	STEP_WRITE_ZEROS,
	STEP_SYNC,
	STEP_AWAIT_PASS, /* of the worker's loop */

	/* The rest are offloaded. */
	STEP_FOREIGN_SYNC, /* in io_uring, a server's ECANCELED would look like the kernel's */
	STEP_DISCARD,	   /* io_uring has one only from Linux 6.12 on */
	STEP_PROBE,
	STEP_SEEK_DATA,
};

/* Never written. It is not const so that it takes no room in the program file. */
static _Alignas(4096) uint8_t zeros[ZEROS_SIZE];

static struct file_disk *disk_of(const struct bdev_io *io)
{
	return file_disk_of(io->bdev);
}

static void refuse_for_lost_file(struct bdev_io *io)
{
	file_sync_end_pending(io);
	bdev_io_complete(io, bdev_status_from_errno(ENODEV, io->operation));
}

/* A write to a deleted or truncated file is not durable, even after a successful sync. */
static void complete_as_durable(struct bdev_io *io)
{
	file_sync_end_pending(io);
	if (file_guard_passes(&disk_of(io)->guard))
		bdev_io_complete(io, NVME_SC_SUCCESS);
	else
		refuse_for_lost_file(io);
}

static bool is_cached_write(const struct bdev_io *io)
{
	return disk_of(io)->buffered && io->operation != BDEV_READ;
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

/* Other FUA writes sync separately: with RWF_DSYNC an error does not say which part failed. */
static bool is_write_with_sync(const struct bdev_io *io)
{
	const struct file_disk *disk = disk_of(io);

	return io->force_unit_access && io->operation == BDEV_WRITE && !disk->buffered &&
	       !disk->may_block && !disk->has_foreign_errors;
}

static bool is_sync(const struct bdev_io *io)
{
	return io->step == STEP_SYNC || io->step == STEP_FOREIGN_SYNC;
}

static bool is_fallocate(const struct bdev_io *io)
{
	return io->step == STEP_PUNCH_HOLE || io->step == STEP_ZERO_RANGE;
}

static bool locks_inode(const struct bdev_io *io)
{
	return is_fallocate(io) || io->step == STEP_SEEK_DATA;
}

static enum file_lane lane_of(const struct bdev_io *io)
{
	if (io->step == STEP_POLLED_TRANSFER)
		return LANE_POLLED;
	if (unlikely(io->step != STEP_TRANSFER))
		return io->step >= STEP_FOREIGN_SYNC ? LANE_OFFLOAD : LANE_BLOCKING;
	if (!is_cached_write(io))
		return LANE_TRANSFER;
	return disk_of(io)->sector_size ? LANE_BLOCKING : LANE_CHAINED;
}

/* Only whole sectors are discarded. */
static int discard(const struct bdev_io *io)
{
	const struct file_disk *disk = disk_of(io);
	uint64_t start = align_up(bdev_io_offset(io), disk->sector_size);
	uint64_t end =
		(bdev_io_offset(io) + bdev_io_size(io)) / disk->sector_size * disk->sector_size;

	if (start >= end || ioctl(disk->fd, BLKDISCARD, (uint64_t[]){start, end - start}) == 0)
		return 0;
	return errno == EOPNOTSUPP ? 0 : -errno;
}

/* Sets `progress` to the size of the hole. What was cut off a file looks like one too. */
static int seek_data(struct bdev_io *io)
{
	struct file_disk *disk = disk_of(io);
	off_t start = (off_t)bdev_io_offset(io), data = lseek(disk->fd, start, SEEK_DATA);

	if ((data > start || (data < 0 && errno == ENXIO)) && file_guard_passes(&disk->guard))
		io->progress = data < 0 ? bdev_io_size(io) : (uint64_t)(data - start);
	return 0;
}

int file_step_call(struct bdev_io *io)
{
	if (io->step == STEP_DISCARD)
		return discard(io);
	if (io->step == STEP_SEEK_DATA)
		return seek_data(io);
	if (io->step == STEP_PROBE)
		return file_probe_run(&disk_of(io)->probe) ? 0 : -ENODEV;
	if (fdatasync(disk_of(io)->fd) < 0)
		return errno == ECANCELED ? -EIO : -errno; /* it did run */
	return 0;
}

bool file_step_prepare(struct io_uring_sqe *sqe, const struct bdev_io *io)
{
	uint64_t offset = bdev_io_offset(io) + io->progress;
	uint64_t size = bdev_io_size(io) - io->progress;
	int fd = disk_of(io)->fd;

	switch (io->step) {
	case STEP_TRANSFER:
	case STEP_POLLED_TRANSFER:
		io_uring_prep_rw(io->operation == BDEV_READ ? IORING_OP_READ : IORING_OP_WRITE, sqe,
				 fd, (uint8_t *)io->buffer + io->progress, size, offset);
		if (is_write_with_sync(io))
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
	default:
		io_uring_prep_fsync(sqe, fd, IORING_FSYNC_DATASYNC);
	}
	return lane_of(io) == LANE_CHAINED;
}

static void start_step(struct file_queue *queue, struct bdev_io *io, enum file_step step)
{
	if (step == STEP_PUNCH_HOLE && disk_of(io)->cannot_punch_hole)
		step = STEP_ZERO_RANGE;
	if (step == STEP_ZERO_RANGE && io->operation == BDEV_DEALLOCATE &&
	    !io->bdev->deallocated_reads_zeros) {
		bdev_io_complete(io, NVME_SC_SUCCESS);
		return;
	}
	if (step == STEP_ZERO_RANGE && disk_of(io)->cannot_zero_range)
		step = STEP_WRITE_ZEROS;
	io->step = step;
	if (locks_inode(io))
		disk_of(io)->inode_lockers++;
	file_queue_start(queue, io, lane_of(io));
}

static bool is_lack_of_space(int code)
{
	return code == ENOSPC || code == EDQUOT || code == EFBIG;
}

/* Whether a failure may have come from writing a cache back, and so have lost earlier writes. */
static bool may_have_lost_writes(const struct bdev_io *io, int code)
{
	if (code == ECANCELED) /* there was no thread for it, so no sync ran */
		return false;
	if (is_sync(io))
		return true;
	/* A direct FUA write ends in a cache flush, unless it is refused from the start. */
	return io->operation == BDEV_WRITE && io->force_unit_access && !disk_of(io)->buffered &&
	       !is_lack_of_space(code) && code != EINVAL && code != EPERM && code != EACCES;
}

static void finish_failure(struct bdev_io *io, bool is_storage_lost)
{
	if (io->progress && !is_storage_lost)
		file_sync_record_loss(disk_of(io), (int)io->progress);
	file_sync_end_pending(io);
	bdev_io_complete(io, io->status);
}

/*
 * A sync that could not reach shared storage has lost nothing: the host sends it again through the
 * other daemon. Only the probe can tell, so until then it stays pending, with its errno in
 * `progress`.
 */
static void fail(struct file_queue *queue, struct bdev_io *io, int code)
{
	struct file_disk *disk = disk_of(io);

	io->status = bdev_status_from_errno(code, io->operation);
	io->progress = 0;
	if (!may_have_lost_writes(io, code)) {
		errno = code;
		log_error("%s: I/O failed: %m", io->bdev->source);
	} else if (io->bdev->is_shared) {
		io->progress = code;
	} else {
		file_sync_record_loss(disk, code);
	}
	if (io->progress)
		file_sync_begin_pending(io);
	else
		file_sync_end_pending(io);

	bool is_lost = disk->probe.is_lost;

	/* A block device that is gone may have a size of 0, and so no space. */
	if (is_lost || code == ECANCELED || (is_lack_of_space(code) && !disk->sector_size))
		finish_failure(io, is_lost);
	else
		start_step(queue, io, STEP_PROBE);
}

/* With direct I/O, a FUA command's own blocks can only have been lost since it began. */
static bool is_hit_by_loss(const struct bdev_io *io)
{
	const struct file_disk *disk = disk_of(io);
	bool counts_any = io->operation == BDEV_FLUSH || disk->buffered;

	return disk->syncs.failures != (counts_any ? 0 : io->parts_in_flight);
}

void file_step_synced(struct file_queue *queue, struct bdev_io *io)
{
	io->progress = 0;
	if (is_hit_by_loss(io))
		bdev_io_complete(io, bdev_status_from_errno(EIO, io->operation));
	else if (io->operation == BDEV_READ)
		start_step(queue, io, STEP_TRANSFER);
	else
		complete_as_durable(io);
}

static void run_sync(struct file_queue *queue, struct bdev_io *io)
{
	file_sync_begin_pending(io);
	start_step(queue, io, disk_of(io)->has_foreign_errors ? STEP_FOREIGN_SYNC : STEP_SYNC);
}

static void start_sync(struct file_queue *queue, struct bdev_io *io)
{
	if (file_sync_join(queue, io))
		run_sync(queue, io);
}

/* Not even EAGAIN is tried again: it may be the one report of a failed writeback. */
static void handle_sync(struct file_queue *queue, struct bdev_io *io, int result)
{
	struct bdev_io *next = file_sync_end(queue, io, result >= 0);

	if (result < 0)
		fail(queue, io, -result);
	if (next)
		run_sync(queue, next);
}

static void finish_data(struct file_queue *queue, struct bdev_io *io)
{
	if (likely(!io->force_unit_access))
		bdev_io_complete(io, NVME_SC_SUCCESS);
	else if (io->operation == BDEV_READ || is_write_with_sync(io))
		complete_as_durable(io);
	else
		start_sync(queue, io);
}

static void handle_fallocate(struct file_queue *queue, struct bdev_io *io, int result)
{
	struct file_disk *disk = disk_of(io);
	bool punched = io->step == STEP_PUNCH_HOLE;

	if (result == -EOPNOTSUPP)
		atomic_store(punched ? &disk->cannot_punch_hole : &disk->cannot_zero_range, true);
	/* EINVAL: a block device wants this range aligned to its own, larger blocks. */
	if (result == -EOPNOTSUPP || result == -EINVAL)
		start_step(queue, io, punched ? STEP_ZERO_RANGE : STEP_WRITE_ZEROS);
	else if (result < 0)
		fail(queue, io, -result);
	else
		finish_data(queue, io);
}

static void handle_transfer(struct file_queue *queue, struct bdev_io *io, int result)
{
	if (result < 0) {
		fail(queue, io, -result);
	} else if (result == 0 && !file_guard_passes(&disk_of(io)->guard)) {
		refuse_for_lost_file(io);
	} else if (result == 0) {
		fail(queue, io, ENODATA); /* the device has shrunk */
	} else {
		io->progress += result;
		if (io->progress < bdev_io_size(io))
			start_step(queue, io, io->step);
		else
			finish_data(queue, io);
	}
}

static void finish_seek(struct bdev_io *io)
{
	io->block_count = MIN(io->block_count, io->progress / io->bdev->block_size);
	bdev_io_complete(io, NVME_SC_SUCCESS);
}

void file_step_done(struct bdev_io *io, unsigned thread_index, int result)
{
	struct file_queue *queue = &disk_of(io)->queues[thread_index];

	file_queue_end(queue, lane_of(io));
	if (locks_inode(io))
		disk_of(io)->inode_lockers--;
	if (is_sync(io))
		handle_sync(queue, io, result);
	else if (io->step == STEP_PROBE)
		finish_failure(io, result == -ENODEV);
	else if (io->step == STEP_SEEK_DATA)
		finish_seek(io);
	else if (io->step == STEP_POLLED_TRANSFER && (result == -EOPNOTSUPP || result == -EAGAIN))
		start_step(queue, io, STEP_TRANSFER); /* a reset may take poll queues away */
	else if (result == -EAGAIN || result == -EINTR)
		start_step(queue, io, io->step);
	else if (is_fallocate(io))
		handle_fallocate(queue, io, result);
	else if (io->step != STEP_DISCARD)
		handle_transfer(queue, io, result);
	else if (result < 0)
		fail(queue, io, -result);
	else
		bdev_io_complete(io, NVME_SC_SUCCESS);
}

static enum file_step first_step(const struct bdev_io *io)
{
	switch (io->operation) {
	case BDEV_DEALLOCATE:
		/* On a block device, punching a hole means writing zeros. */
		if (io->bdev->deallocated_reads_zeros)
			return STEP_PUNCH_HOLE;
		return disk_of(io)->sector_size && io->bdev->can_deallocate ? STEP_DISCARD
									    : STEP_PUNCH_HOLE;
	case BDEV_WRITE_ZEROES:
		return io->may_deallocate ? STEP_PUNCH_HOLE : STEP_ZERO_RANGE;
	case BDEV_SEEK_DATA:
		return STEP_SEEK_DATA;
	default:
		return disk_of(io)->is_polled && !io->force_unit_access ? STEP_POLLED_TRANSFER
									: STEP_TRANSFER;
	}
}

/*
 * io_uring would pass each transfer on tmpfs to a thread, though it is only a copy. But a write
 * would wait for the inode's lock, which punching a large hole holds for seconds.
 */
static bool is_mere_copy(const struct bdev_io *io)
{
	return disk_of(io)->is_in_memory &&
	       (io->operation == BDEV_READ ||
		(io->operation == BDEV_WRITE && !disk_of(io)->inode_lockers));
}

/* Large reads go one in each pass, so that each is sent while it is still in the CPU's cache. */
static void copy(struct bdev_thread *thread, struct file_queue *queue, struct bdev_io *io)
{
	bool is_read = io->operation == BDEV_READ;
	size_t size = bdev_io_size(io);

	if (is_read && size > MAX_IMMEDIATE_READ && io->step != STEP_AWAIT_PASS) {
		io->step = STEP_AWAIT_PASS;
		bdev_io_defer(thread, io);
		return;
	}

	off_t offset = (off_t)bdev_io_offset(io);
	ssize_t result = is_read ? pread(disk_of(io)->fd, io->buffer, size, offset)
				 : pwrite(disk_of(io)->fd, io->buffer, size, offset);

	io->step = STEP_TRANSFER;
	handle_transfer(queue, io, result < 0 ? -errno : (int)result);
}

/* A block device has no holes, and a server's word on them is not relied on. */
static bool can_seek_data(const struct file_disk *disk)
{
	return !disk->sector_size && !disk->may_block && !disk->has_foreign_errors;
}

void file_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	struct file_disk *disk = disk_of(io);
	struct file_queue *queue = &disk->queues[thread->index];

	io->flush_epoch = 0;
	if (unlikely(!file_guard_passed_recently(&disk->guard))) {
		refuse_for_lost_file(io);
		return;
	}
	if (unlikely(io->force_unit_access)) {
		io->parts_in_flight = disk->syncs.failures;
		if (is_write_with_sync(io))
			file_sync_begin_pending(io);
	}
	if (io->operation == BDEV_FLUSH || (io->operation == BDEV_READ && io->force_unit_access))
		start_sync(queue, io);
	else if (is_mere_copy(io))
		copy(thread, queue, io);
	else if (unlikely(io->operation == BDEV_SEEK_DATA) && !can_seek_data(disk))
		finish_seek(io);
	else
		start_step(queue, io, first_step(io));
}
