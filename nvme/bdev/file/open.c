/* SPDX-License-Identifier: BSD-3-Clause */
/* Opens, measures and closes a file or block device. */
#include "nvme/bdev/file/claim.h"
#include "nvme/bdev/file/file.h"
#include "nvme/bdev/file/geometry.h"
#include "nvme/bdev/file/identity.h"
#include "nvme/bdev/file/queue.h"
#include "nvme/bdev/file/steps.h"
#include "nvme/support/clock.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/uio.h>
#include <unistd.h>
#include <uuid/uuid.h>

#define RELEASE_TIMEOUT (250 * MILLISECOND)
#define RELEASE_PAUSE_US 10000

void file_free(struct file_disk *disk)
{
	file_queues_destroy(disk);
	file_probe_destroy(&disk->probe);
	file_guard_stop(&disk->guard);
	if (disk->fd >= 0)
		close(disk->fd);
	free((char *)disk->bdev.source);
	free(disk);
}

static int sync_for_closing(struct file_disk *disk, struct error *error)
{
	const char *path = disk->bdev.source;

	if (fdatasync(disk->fd) < 0)
		disk->syncs.error = errno;
	if (disk->syncs.error)
		return error_set(error, -disk->syncs.error,
				 "%s: cannot sync: %s; " BDEV_WRITES_MAY_BE_LOST, path,
				 strerror(disk->syncs.error));
	if (!file_guard_passes(&disk->guard))
		return error_set(error, -ESTALE, "%s: %s, so it does not hold what hosts wrote",
				 path, file_guard_failure(&disk->guard));
	return 0;
}

int file_close(struct bdev *bdev, struct error *error)
{
	struct file_disk *disk = container_of(bdev, struct file_disk, bdev);
	int result = bdev->is_read_only ? 0 : sync_for_closing(disk, error);

	file_free(disk);
	return result;
}

/* A read-only device has nothing to flush, and a read-only file system may refuse to try. */
void file_submit_read_only(struct bdev_thread *thread, struct bdev_io *io)
{
	io->force_unit_access = false;
	if (io->operation == BDEV_READ || io->operation == BDEV_SEEK_DATA)
		file_submit(thread, io);
	else if (io->operation == BDEV_FLUSH)
		bdev_io_complete(io, NVME_SC_SUCCESS);
	else
		bdev_io_complete(io, NVME_SC_NS_WRITE_PROTECTED | NVME_SC_DNR);
}

static int open_and_claim(struct file_disk *disk, const struct bdev_options *options,
			  struct stat *status, struct error *error)
{
	uint64_t deadline = clock_now() + RELEASE_TIMEOUT;

	/* io_uring keeps a killed daemon's files until a moment after their last I/O has ended. */
	while ((disk->fd = file_claim(options, status, error)) == -EBUSY && clock_now() < deadline)
		usleep(RELEASE_PAUSE_US);
	if (disk->fd < 0)
		return error->code;
	error->code = 0;
	disk->bdev.open_id[0] = S_ISBLK(status->st_mode) ? status->st_rdev : status->st_dev;
	disk->bdev.open_id[1] = S_ISBLK(status->st_mode) ? 0 : status->st_ino;
	return 0;
}

int file_measure(struct bdev *bdev, uint64_t *block_count, struct error *error)
{
	struct file_disk *disk = container_of(bdev, struct file_disk, bdev);
	/* Every transfer names its offset, so moving the descriptor's is harmless. */
	off_t size = lseek(disk->fd, 0, SEEK_END);

	if (size < 0)
		return error_set(error, -errno, "%s: cannot read its size: %m", bdev->source);
	if (size < bdev->block_size)
		return error_set(error, -EINVAL,
				 "%s: is now smaller than one block; enlarge it, or delete bdev %s",
				 bdev->source, bdev->name);
	*block_count = size / bdev->block_size;
	return file_guard_resize(&disk->guard, *block_count * bdev->block_size, error);
}

/* Sharing needs direct I/O: each machine's page cache would hide the other's writes. */
static int refuse_buffered_sharing(const struct bdev *bdev, uint32_t direct_alignment,
				   struct error *error)
{
	if (direct_alignment > bdev->block_size)
		return error_set(
			error, -EINVAL,
			"%s: cannot be shared: that needs direct I/O, which works here only "
			"in blocks of %u bytes, not %u; give that block_size",
			bdev->source, direct_alignment, bdev->block_size);
	return error_set(error, -EINVAL,
			 "%s: cannot be shared: that needs direct I/O, which its file system "
			 "lacks; move it to another, or use a block device",
			 bdev->source);
}

/* The read lies beyond any file's end, so it asks nothing of the storage. */
static bool lacks_nonblocking_io(int fd)
{
	_Alignas(BDEV_BUFFER_ALIGNMENT) uint8_t buffer[BDEV_BUFFER_ALIGNMENT];
	const struct iovec vector = {buffer, sizeof(buffer)};

	return preadv2(fd, &vector, 1, INT64_C(1) << 62, RWF_NOWAIT) < 0 && errno == EOPNOTSUPP;
}

static int init_regular_file(struct file_disk *disk, struct error *error)
{
	const struct bdev *bdev = &disk->bdev;
	struct statfs file_system;

	/* Only a server refuses this. */
	if (fstatfs(disk->fd, &file_system) < 0)
		file_system.f_type = FUSE_SUPER_MAGIC;
	disk->is_in_memory = file_system.f_type == TMPFS_MAGIC || file_system.f_type == RAMFS_MAGIC;
	disk->has_foreign_errors =
		file_system.f_type == FUSE_SUPER_MAGIC || file_system.f_type == V9FS_MAGIC;
	disk->may_block = !disk->is_in_memory && lacks_nonblocking_io(disk->fd);
	return file_guard_start(&disk->guard, disk->fd, bdev->source,
				bdev->block_count * bdev->block_size, error);
}

static int init_disk(struct file_disk *disk, const struct bdev_kind *kind,
		     const struct bdev_options *given, const struct stat *status,
		     struct error *error)
{
	struct bdev_options options = *given;
	struct geometry geometry;

	if (geometry_read(&geometry, disk->fd, status, options.source, error) < 0)
		return error->code;
	options.block_size = options.block_size ?: geometry.block_size;
	options.physical_block_size = MAX(options.block_size, geometry.physical_block_size);
	options.block_count = geometry.size / options.block_size;
	if (options.block_count == 0)
		return error_set(
			error, -EINVAL, "%s: is %s; give it a size, as with `truncate -s 1G`",
			options.source, geometry.size ? "smaller than one block" : "empty");
	if (uuid_is_null(options.uuid) &&
	    file_derive_uuid(options.uuid, options.source, status, error) < 0)
		return error->code;
	if (bdev_init(&disk->bdev, kind, &options, error) < 0)
		return error->code;
	if (uuid_is_null(given->uuid))
		disk->bdev.uuid_origin = BDEV_UUID_DERIVED;
	file_identify(&disk->bdev, disk->fd, status);
	geometry_describe(&geometry, &disk->bdev);
	file_probe_init(&disk->probe, &disk->bdev, disk->fd);
	disk->buffered = !geometry.direct_alignment ||
			 geometry.direct_alignment > options.block_size ||
			 fcntl(disk->fd, F_SETFL, O_DIRECT) < 0;
	if (disk->buffered && options.is_shared)
		return refuse_buffered_sharing(&disk->bdev, geometry.direct_alignment, error);
	if (disk->buffered)
		log_info("%s: no direct I/O in %u-byte blocks here; using the page cache",
			 options.source, options.block_size);
	else if (geometry.buffer_alignment > options.block_size)
		disk->bdev.buffer_alignment = geometry.buffer_alignment;
	disk->bdev.deallocated_reads_zeros_or_stays = S_ISREG(status->st_mode);
	if (S_ISREG(status->st_mode))
		return init_regular_file(disk, error);
	disk->sector_size = geometry.block_size;
	disk->is_polled = geometry.has_poll_queues && !disk->buffered;
	/* Writes through the page cache are not atomic: a read can see one half done. */
	if (disk->buffered)
		disk->bdev.physical_block_size = options.block_size;
	return 0;
}

struct bdev *file_open(struct bdev_set *set, const struct bdev_kind *kind,
		       const struct bdev_options *options, struct error *error)
{
	struct file_disk *disk;
	struct stat status;

	if (!options->source || !options->source[0]) {
		error_set(error, -EINVAL, "the path of a file or block device is missing");
		return NULL;
	}
	disk = calloc(1, sizeof(*disk));
	if (!disk || !(disk->bdev.source = strdup(options->source))) {
		free(disk);
		error_set(error, -ENOMEM, "%s: out of memory", options->source);
		return NULL;
	}
	disk->fd = -1;
	disk->forbids_fallocate = json_get(options->params, "fallocate") &&
				  !json_get_flag(options->params, "fallocate");
	disk->bdev.has_write_cache = !options->is_read_only;
	disk->bdev.can_deallocate = !options->is_read_only && !disk->forbids_fallocate;
	disk->cannot_punch_hole = disk->cannot_zero_range = disk->forbids_fallocate;
	if (open_and_claim(disk, options, &status, error) < 0 ||
	    init_disk(disk, kind, options, &status, error) < 0 ||
	    file_queues_create(disk, set, error) < 0) {
		file_free(disk);
		return NULL;
	}
	if (options->is_read_only)
		disk->bdev.submit = file_submit_read_only;
	return &disk->bdev;
}
