/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/holders.h"

#include "nvme/support/sysfs.h"

#include <fcntl.h>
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

/* The attributes that hold the path of a loop device's file, and of one that nvmet exports. */
#define LOOP_ATTRIBUTES "/sys/block/loop*/loop/backing_file"
#define NVMET_ATTRIBUTES "/sys/kernel/config/nvmet/subsystems/*/namespaces/*/device_path"

static _Thread_local const glob_t *listed_attributes;

static void list_attributes(glob_t *attributes)
{
	*attributes = (glob_t){0};
	glob(LOOP_ATTRIBUTES, 0, NULL, attributes);
	glob(NVMET_ATTRIBUTES, GLOB_APPEND, NULL, attributes);
}

void kernel_holders_list_once(glob_t *attributes)
{
	list_attributes(attributes);
	listed_attributes = attributes;
}

void kernel_holders_forget(glob_t *attributes)
{
	listed_attributes = NULL;
	globfree(attributes);
}

static bool find_among(const glob_t *attributes, const struct stat *file,
		       char name[HOLDER_NAME_SIZE])
{
	for (size_t i = 0; i < attributes->gl_pathc; i++) {
		const char *attribute = attributes->gl_pathv[i];
		const char *loop = attribute + strlen("/sys/block/");
		char path[PATH_MAX];

		if (sysfs_read(path, sizeof(path), "%s", attribute) < 0 || !leads_to(path, file))
			continue;
		if (strncmp(attribute, LOOP_ATTRIBUTES, loop - attribute) == 0)
			snprintf(name, HOLDER_NAME_SIZE, "/dev/%.*s", (int)strcspn(loop, "/"),
				 loop);
		else
			snprintf(name, HOLDER_NAME_SIZE, "the kernel's NVMe target");
		return true;
	}
	return false;
}

bool find_kernel_holder(const struct stat *file, char name[HOLDER_NAME_SIZE])
{
	glob_t attributes;

	if (listed_attributes)
		return find_among(listed_attributes, file, name);
	list_attributes(&attributes);

	bool found = find_among(&attributes, file, name);

	globfree(&attributes);
	return found;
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
