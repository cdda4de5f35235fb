/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A file passes to a successor as its descriptor. The locks, the exclusive open and the kernel's
 * note of a failed writeback belong to the open file, so they go along, whatever its name is now.
 * A sync covers the whole file, and so the old daemon's writes too.
 */
#include "nvme/bdev/file/file.h"
#include "nvme/bdev/file/queue.h"

#include <errno.h>
#include <stdlib.h>

static const struct parcel_member fixed_members[] = {
	PARCEL_NUMBER("sector_size", struct file_disk, sector_size),
	PARCEL_NUMBER("is_buffered", struct file_disk, buffered),
	PARCEL_NUMBER("is_in_memory", struct file_disk, is_in_memory),
	PARCEL_NUMBER("may_block", struct file_disk, may_block),
	PARCEL_NUMBER("has_foreign_errors", struct file_disk, has_foreign_errors),
	PARCEL_NUMBER("is_polled", struct file_disk, is_polled),
	PARCEL_NUMBER("forbids_fallocate", struct file_disk, forbids_fallocate),
	{0},
};

static const struct parcel_member changing_members[] = {
	PARCEL_NUMBER("cannot_punch_hole", struct file_disk, cannot_punch_hole),
	PARCEL_NUMBER("cannot_zero_range", struct file_disk, cannot_zero_range),
	PARCEL_NUMBER("sync_errno", struct file_disk, syncs.error),
	PARCEL_NUMBER("sync_failures", struct file_disk, syncs.failures),
	PARCEL_NUMBER("is_lost", struct file_disk, probe.is_lost),
	{0},
};

PARCEL_OTHER_MEMBERS(struct file_disk, bdev, queues, polled_rings, polled_ring_count, fd,
		     inode_lockers, guard);

static int describe(struct bdev *bdev, struct parcel *parcel, struct error *error)
{
	const struct file_disk *disk = file_disk_of(bdev);

	(void)error;
	parcel_put_fd(parcel, "file", disk->fd);
	parcel_put_members(parcel, fixed_members, disk);
	parcel_put_text(parcel, "guarded_path", disk->guard.path);
	return 0;
}

static void save(struct bdev *bdev, struct parcel *parcel)
{
	struct file_disk *disk = file_disk_of(bdev);

	parcel_put_members(parcel, changing_members, disk);
	parcel_put_number(parcel, "fault", file_guard_find_fault(&disk->guard));
}

static struct bdev *adopt(struct bdev_set *set, const struct bdev *original,
			  struct parcel_node *described, struct error *error)
{
	struct file_disk *disk = bdev_alloc_like(sizeof(*disk), original, error);

	if (!disk)
		return NULL;
	disk->fd = parcel_take_fd(described, "file");
	parcel_get_members(described, fixed_members, disk);
	if (disk->fd < 0 || !original->source || !(disk->bdev.source = strdup(original->source))) {
		error_set(error, -EBADF, "its file did not arrive");
		file_free(disk);
		return NULL;
	}

	const char *guarded_path = parcel_get_text(described, "guarded_path");

	file_probe_init(&disk->probe, &disk->bdev, disk->fd);
	/* Both guards watch until the pause, so no truncation falls between them. */
	if ((guarded_path &&
	     file_guard_start_resolved(&disk->guard, disk->fd, guarded_path,
				       original->block_count * original->block_size, error) < 0) ||
	    file_queues_create(disk, set, error) < 0) {
		file_free(disk);
		return NULL;
	}
	if (original->is_read_only)
		disk->bdev.submit = file_submit_read_only;
	return &disk->bdev;
}

static int load(struct bdev *bdev, struct parcel_node *saved, struct error *error)
{
	struct file_disk *disk = file_disk_of(bdev);

	(void)error;
	parcel_get_members(saved, changing_members, disk);
	file_guard_inherit_fault(&disk->guard, parcel_get_at_most(saved, "fault", FILE_LAST_FAULT));
	file_probe_inherit_loss(&disk->probe);
	return 0;
}

#define FILE_UPGRADE .describe = describe, .save = save, .adopt = adopt, .load = load

const struct bdev_upgrade_ops file_aio_upgrade = {"aio", FILE_UPGRADE};
const struct bdev_upgrade_ops file_uring_upgrade = {"uring", FILE_UPGRADE};
