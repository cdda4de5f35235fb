/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/config/backing.h"

#include "nvme/support/sysfs.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define SECTOR_SIZE 512
#define LINUX_MAX_FILE_BLOCK_SIZE 4096
#define ZFS_SUPER_MAGIC 0x2fc12fc1

static uint64_t device_attribute(dev_t device, const char *name)
{
	char text[32];

	if (sysfs_read(text, sizeof(text), "/sys/dev/block/%u:%u/%s", major(device), minor(device),
		       name) < 0)
		return 0;
	return strtoull(text, NULL, 10);
}

static int examine_device(const char *path, dev_t device, struct backing *backing,
			  struct error *error)
{
	snprintf(backing->identity, sizeof(backing->identity), "%jx", (uintmax_t)device);
	backing->size = device_attribute(device, "size") * SECTOR_SIZE;
	/* A partition has no queue of its own. */
	backing->block_size = device_attribute(device, "queue/logical_block_size")
				      ?: device_attribute(device, "../queue/logical_block_size");
	backing->linux_block_size = backing->block_size;
	if (!backing->block_size)
		return error_set(
			error, -ENODEV,
			"%s: /sys/dev/block does not describe this device; is it attached?", path);
	return 0;
}

/*
 * Linux's target takes the inode's block size, up to 4 KiB, which no system call reports as such.
 * stat() and statfs() may each give a larger, preferred size, so the smaller of the two is it.
 * ZFS gives its record size in both, while its inodes have 512.
 */
static int examine_file(const char *path, const struct stat *status, struct backing *backing,
			struct error *error)
{
	struct statfs system;

	if (statfs(path, &system) < 0)
		return error_set(error, -errno, "%s: cannot examine its file system: %m", path);
	snprintf(backing->identity, sizeof(backing->identity), "%jx:%jx", (uintmax_t)status->st_dev,
		 (uintmax_t)status->st_ino);
	backing->size = status->st_size;
	backing->block_size = SECTOR_SIZE;
	backing->linux_block_size =
		system.f_type == ZFS_SUPER_MAGIC
			? SECTOR_SIZE
			: MIN(MIN(status->st_blksize, system.f_bsize), LINUX_MAX_FILE_BLOCK_SIZE);
	return 0;
}

int backing_examine(const char *path, struct backing *backing, struct error *error)
{
	struct stat status;

	if (stat(path, &status) < 0)
		return error_set(error, -errno, "%s: %m; name a file or block device that exists",
				 path);
	if (S_ISBLK(status.st_mode))
		return examine_device(path, status.st_rdev, backing, error);
	if (S_ISREG(status.st_mode))
		return examine_file(path, &status, backing, error);
	return error_set(error, -EINVAL, "%s: is a %s; name a regular file or block device", path,
			 S_ISDIR(status.st_mode) ? "directory" : "special file");
}

static int join(char joined[PATH_MAX], const char *folder, const char *path, struct error *error)
{
	while (strncmp(path, "./", 2) == 0)
		path += 2;
	if (snprintf(joined, PATH_MAX, "%s%s%s", folder,
		     *folder && strcmp(folder, "/") != 0 ? "/" : "", path) >= PATH_MAX)
		return error_set(error, -ENAMETOOLONG, "%.100s...: the path is too long", path);
	return 0;
}

int backing_absolute_path(const char *path, char absolute[PATH_MAX], struct error *error)
{
	char folder[PATH_MAX] = "";

	if (path[0] != '/' && !getcwd(folder, sizeof(folder)))
		return error_set(error, -errno, "%s: cannot find the working directory: %m", path);
	return join(absolute, folder, path, error);
}

int backing_locate(const char *path, const char *config_path, char absolute[PATH_MAX],
		   struct error *error)
{
	char folder[PATH_MAX] = "/", from_here[PATH_MAX] = "";
	struct stat beside, here;

	if (path[0] == '/')
		return join(absolute, "", path, error);
	if (backing_absolute_path(config_path, folder, error) < 0 ||
	    backing_absolute_path(path, from_here, error) < 0)
		return error->code;

	char *last_slash = strrchr(folder, '/');

	last_slash[last_slash == folder] = '\0';
	if (join(absolute, folder, path, error) < 0)
		return error->code;
	if (stat(from_here, &here) < 0)
		return 0;
	if (stat(absolute, &beside) < 0)
		return join(absolute, "", from_here, error);
	if (beside.st_dev == here.st_dev && beside.st_ino == here.st_ino)
		return 0;
	return error_set(error, -EINVAL, "%s could be %s or %s; give the full path", path, absolute,
			 from_here);
}
