/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/file/geometry.h"

#include "nvme/support/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/blkzoned.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* Fixed, because a host's partitions depend on it and the file may move to another file system. */
#define FILE_BLOCK_SIZE 512
#define SECTOR_SIZE 512
/* In smaller pieces, zeroing would be a slow way to trim a whole disk. */
#define MIN_UNMAPPING_ZEROES (16 * MIB)

/* 0 if the device lacks the attribute. */
static uint64_t read_attribute(dev_t device, const char *directory, const char *name)
{
	char text[32];

	sysfs_read(text, sizeof(text), "/sys/dev/block/%u:%u/%s/%s", major(device), minor(device),
		   directory, name);
	return strtoull(text, NULL, 10);
}

static void read_queue_limits(struct geometry *geometry, dev_t device)
{
	uint64_t start = read_attribute(device, ".", "start") * SECTOR_SIZE;
	const char *queue = read_attribute(device, ".", "partition") ? "../queue" : "queue";

	geometry->chunk_size = read_attribute(device, queue, "chunk_sectors") * SECTOR_SIZE;
	if (geometry->chunk_size && start % geometry->chunk_size)
		geometry->chunk_size = 0;
	geometry->discard_granularity = read_attribute(device, queue, "discard_granularity");
	geometry->max_discard = read_attribute(device, queue, "discard_max_bytes");
	geometry->max_write_zeroes = read_attribute(device, queue, "write_zeroes_max_bytes");
	geometry->max_unmapping_zeroes =
		read_attribute(device, queue, "write_zeroes_unmap_max_bytes");
	geometry->has_poll_queues = read_attribute(device, queue, "io_poll");
}

static int read_block_device(struct geometry *geometry, int fd, dev_t device, const char *path,
			     struct error *error)
{
	uint32_t zone_size = 0;
	int misalignment;

	if (ioctl(fd, BLKGETZONESZ, &zone_size) == 0 && zone_size)
		return error_set(
			error, -EINVAL,
			"%s: is a zoned device, which hosts could not write at random; put "
			"dm-zoned or a file system on it, and export that",
			path);
	if (ioctl(fd, BLKGETSIZE64, &geometry->size) < 0 ||
	    ioctl(fd, BLKSSZGET, &geometry->block_size) < 0 ||
	    ioctl(fd, BLKPBSZGET, &geometry->physical_block_size) < 0 ||
	    ioctl(fd, BLKIOMIN, &geometry->minimum_io) < 0 ||
	    ioctl(fd, BLKIOOPT, &geometry->optimal_io) < 0 ||
	    ioctl(fd, BLKALIGNOFF, &misalignment) < 0)
		return error_set(error, -errno, "%s: cannot read its size: %m", path);
	geometry->direct_alignment = geometry->block_size;
	/* In such a partition, what a host takes for one physical block would straddle two. */
	if (misalignment < 0 || misalignment % geometry->physical_block_size)
		geometry->physical_block_size = geometry->block_size;
	read_queue_limits(geometry, device);
	return 0;
}

static uint32_t direct_alignment_of(int fd)
{
	struct statx details;

	if (statx(fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &details) == 0 &&
	    (details.stx_mask & STATX_DIOALIGN))
		return details.stx_dio_mem_align <= BDEV_BUFFER_ALIGNMENT
			       ? details.stx_dio_offset_align
			       : 0;
	/*
	 * A file system that does not say needs no more than a page. `st_blksize` is no guide: it
	 * is the best size for a transfer, which is 1 MiB on NFS.
	 */
	return sysconf(_SC_PAGESIZE);
}

static uint32_t buffer_alignment_of(int fd)
{
	struct statx details;

	if (statx(fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &details) < 0 ||
	    !(details.stx_mask & STATX_DIOALIGN))
		return 0;
	return details.stx_dio_mem_align;
}

int geometry_read(struct geometry *geometry, int fd, const struct stat *status, const char *path,
		  struct error *error)
{
	*geometry = (struct geometry){.buffer_alignment = buffer_alignment_of(fd)};
	if (S_ISBLK(status->st_mode))
		return read_block_device(geometry, fd, status->st_rdev, path, error);
	geometry->size = status->st_size;
	geometry->block_size = geometry->physical_block_size = FILE_BLOCK_SIZE;
	geometry->direct_alignment = direct_alignment_of(fd);
	return 0;
}

/* 0, for no hint, unless it is a whole number of blocks. */
static uint32_t in_blocks(uint64_t size, const struct bdev *bdev)
{
	return size % bdev->block_size ? 0 : MIN(size / bdev->block_size, UINT32_MAX);
}

void geometry_describe(const struct geometry *geometry, struct bdev *bdev)
{
	bdev->hints = (struct ns_hints){
		.write_granularity = in_blocks(geometry->minimum_io, bdev),
		.write_alignment = in_blocks(geometry->minimum_io, bdev),
		.optimal_write = in_blocks(geometry->optimal_io, bdev),
		.deallocate_granularity = in_blocks(geometry->discard_granularity, bdev),
		.deallocate_alignment = in_blocks(geometry->discard_granularity, bdev),
		.io_boundary = in_blocks(geometry->chunk_size, bdev),
	};
	bdev->max_deallocate = geometry->max_discard;
	bdev->max_write_zeroes = geometry->max_write_zeroes;
	/*
	 * A discard promises nothing, so such a device is deallocated by zeroing it. But a range
	 * that splits one of its sectors could only be written, which would fill a thin disk.
	 */
	bdev->deallocated_reads_zeros = bdev->can_deallocate &&
					bdev->block_size >= geometry->block_size &&
					geometry->max_unmapping_zeroes >= MIN_UNMAPPING_ZEROES;
}
