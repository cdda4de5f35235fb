/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/holders.h"

#include "nvme/support/sysfs.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static bool leads_to(const char *path, const struct stat *file)
{
	struct statx other;

	/* Someone's file on a dead network mount must not hang us. */
	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &other) < 0 ||
	    (other.stx_mode & S_IFMT) != (file->st_mode & S_IFMT))
		return false;
	if (S_ISREG(file->st_mode))
		return makedev(other.stx_dev_major, other.stx_dev_minor) == file->st_dev &&
		       other.stx_ino == file->st_ino;
	return makedev(other.stx_rdev_major, other.stx_rdev_minor) == file->st_rdev;
}

/* Looks among the attributes that match `pattern` for one that holds a path to `file`. */
static bool find_attribute(const char *pattern, const struct stat *file, char attribute[PATH_MAX])
{
	bool found = false;
	glob_t matches;

	if (glob(pattern, 0, NULL, &matches) != 0)
		return false;
	for (size_t i = 0; i < matches.gl_pathc && !found; i++) {
		char path[PATH_MAX];

		snprintf(attribute, PATH_MAX, "%s", matches.gl_pathv[i]);
		found = sysfs_read(path, sizeof(path), "%s", attribute) == 0 &&
			leads_to(path, file);
	}
	globfree(&matches);
	return found;
}

bool find_kernel_holder(const struct stat *file, char name[HOLDER_NAME_SIZE])
{
	char attribute[PATH_MAX];

	if (find_attribute("/sys/block/loop*/loop/backing_file", file, attribute)) {
		const char *loop = attribute + strlen("/sys/block/");

		snprintf(name, HOLDER_NAME_SIZE, "/dev/%.*s", (int)strcspn(loop, "/"), loop);
		return true;
	}
	if (find_attribute("/sys/kernel/config/nvmet/subsystems/*/namespaces/*/device_path", file,
			   attribute)) {
		snprintf(name, HOLDER_NAME_SIZE, "the kernel's NVMe target");
		return true;
	}
	return false;
}

bool find_process_holder(const struct stat *file, char name[HOLDER_NAME_SIZE])
{
	bool found = false;
	glob_t descriptors;

	if (glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &descriptors) != 0)
		return false;
	for (size_t i = 0; i < descriptors.gl_pathc && !found; i++) {
		long pid = strtol(descriptors.gl_pathv[i] + strlen("/proc/"), NULL, 10);
		char command[32];

		found = pid != getpid() && leads_to(descriptors.gl_pathv[i], file);
		if (found) {
			sysfs_read(command, sizeof(command), "/proc/%ld/comm", pid);
			snprintf(name, HOLDER_NAME_SIZE, "process %ld (%s)", pid, command);
		}
	}
	globfree(&descriptors);
	return found;
}
