/* SPDX-License-Identifier: BSD-3-Clause */
/* Device numbers are no part of an identity, since Linux assigns them anew at each boot. */
#include "nvme/bdev/file/identity.h"

#include "nvme/bdev/core/backend.h"
#include "nvme/support/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/loop.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#define ID_SIZE 256

static void read_machine_id(char id[ID_SIZE])
{
	static const char *const sources[] = {"/etc/machine-id", "/var/lib/dbus/machine-id",
					      "/proc/sys/kernel/hostname"};

	for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
		if (sysfs_read(id, ID_SIZE, "%s", sources[i]) == 0 && id[0] &&
		    strcmp(id, "uninitialized") != 0)
			return;
	}
}

/* Empty if the device has none. */
static void read_device_id(char id[ID_SIZE], dev_t device)
{
	/* The last two are for a partition, whose parent is the disk. */
	static const char *const attributes[] = {"wwid", "device/wwid", "dm/uuid", "../wwid",
						 "../device/wwid"};

	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
		if (sysfs_read(id, ID_SIZE, "/sys/dev/block/%u:%u/%s", major(device), minor(device),
			       attributes[i]) == 0)
			return;
	}
}

/*
 * A block device's path is taken as given, since a link in /dev/disk outlasts the name it points
 * to. Its own id is mixed in, so that a disk which inherits the name does not inherit the UUID.
 */
int file_derive_uuid(uint8_t uuid[16], const char *path, const struct stat *status,
		     struct error *error)
{
	char machine[ID_SIZE], device[ID_SIZE] = "", resolved[PATH_MAX];
	char text[PATH_MAX + 2 * ID_SIZE];

	if (!realpath(path, resolved))
		return error_set(error, -errno, "%s: cannot resolve the path: %m", path);
	read_machine_id(machine);
	if (S_ISBLK(status->st_mode))
		read_device_id(device, status->st_rdev);
	snprintf(text, sizeof(text), "%s\n%s\n%s", machine, device,
		 S_ISBLK(status->st_mode) && path[0] == '/' ? path : resolved);
	bdev_derive_uuid(uuid, text);
	return 0;
}

/* A deleted file's inode number is soon reused, so the birth time or generation is added. */
static void name_inode(char id[ID_SIZE], const struct statx *file, int fd)
{
	int length = snprintf(id, ID_SIZE, "inode %llu", file->stx_ino);
	long generation = 0;

	if (file->stx_mask & STATX_BTIME)
		snprintf(id + length, ID_SIZE - length, " born %lld.%09u", file->stx_btime.tv_sec,
			 file->stx_btime.tv_nsec);
	else if (fd >= 0 && ioctl(fd, FS_IOC_GETVERSION, &generation) == 0)
		snprintf(id + length, ID_SIZE - length, " generation %lu", generation);
}

static bool name_loop_device(char id[ID_SIZE], const char *disk, int fd)
{
	struct loop_info64 loop;
	char path[PATH_MAX];
	struct statx file;

	if (sysfs_read(path, sizeof(path), "%s/loop/backing_file", disk) < 0 ||
	    ioctl(fd, LOOP_GET_STATUS64, &loop) < 0)
		return false;
	/* The file may be deleted, or in another mount namespace. */
	if (statx(AT_FDCWD, path, 0, STATX_INO | STATX_BTIME, &file) < 0 ||
	    file.stx_ino != loop.lo_inode)
		file = (struct statx){.stx_ino = loop.lo_inode};
	name_inode(id, &file, -1);
	snprintf(id + strlen(id), ID_SIZE - strlen(id), " offset %llu", loop.lo_offset);
	return true;
}

static bool name_by_attribute(char id[ID_SIZE], const char *disk)
{
	static const char *const attributes[] = {"wwid",   "device/wwid",   "dm/uuid", "md/uuid",
						 "serial", "device/serial", "dm/name"};

	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
		int length = snprintf(id, ID_SIZE, "%s ", basename(attributes[i]));

		if (sysfs_read(id + length, ID_SIZE - length, "%s/%s", disk, attributes[i]) == 0 &&
		    id[length])
			return true;
	}
	return false;
}

/* A disk without a name of its own is identified by where it is plugged in. */
static bool name_by_slot(char id[ID_SIZE], const char *disk)
{
	char link[PATH_MAX], slot[PATH_MAX];

	snprintf(link, sizeof(link), "%s/device", disk);
	if (!realpath(link, slot))
		return false;
	/* The N in virtioN depends on the order of probing, so leave it out. */
	if (strncmp(basename(slot), "virtio", strlen("virtio")) == 0)
		*strrchr(slot, '/') = '\0';
	snprintf(id, ID_SIZE, "at %.*s", ID_SIZE - 4, slot);
	return true;
}

static void identify_disk(struct bdev *bdev, int fd, dev_t device)
{
	char disk[64], start[32], id[ID_SIZE];
	bool is_partition = sysfs_read(start, sizeof(start), "/sys/dev/block/%u:%u/start",
				       major(device), minor(device)) == 0;

	snprintf(disk, sizeof(disk), "/sys/dev/block/%u:%u%s", major(device), minor(device),
		 is_partition ? "/.." : "");
	if (!name_loop_device(id, disk, fd) && !name_by_attribute(id, disk) &&
	    !name_by_slot(id, disk))
		snprintf(id, sizeof(id), "named %s", bdev->source);
	bdev_set_storage_id(bdev, "disk %s%s%s", id, is_partition ? " from sector " : "", start);
}

void file_identify(struct bdev *bdev, int fd, const struct stat *status)
{
	struct statx file;
	char id[ID_SIZE];

	if (S_ISBLK(status->st_mode)) {
		identify_disk(bdev, fd, status->st_rdev);
		return;
	}
	if (statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &file) < 0)
		file = (struct statx){.stx_ino = status->st_ino};
	name_inode(id, &file, fd);
	bdev_set_storage_id(bdev, "file %s", id);
}
