/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/upgrade/permit.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#define PERMIT_NAME "nvmfxd-upgrade-permit"
#define PERMIT_LINK "/memfd:" PERMIT_NAME " (deleted)"

int permit_create(void)
{
	return memfd_create(PERMIT_NAME, MFD_CLOEXEC);
}

int permit_take(int permit, char program[PATH_MAX], struct error *error)
{
	bool has_writer = flock(permit, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
	ssize_t length = pread(permit, program, PATH_MAX, 0);

	flock(permit, LOCK_UN);
	if (ftruncate(permit, 0) == 0 && has_writer && length > 0 && program[length - 1] == '\0')
		return 0;
	return error_set(error, -EPERM,
			 "the control socket alone cannot start a successor, which would get "
			 "privileges that the daemon has given up; run `nvmfxd upgrade`");
}

/* Returns 1 if the link leads to a permit, 0 if not, or a negative errno. */
static int is_permit(int folder, const char *link)
{
	char target[sizeof(PERMIT_LINK) + 1] = "";

	if (readlinkat(folder, link, target, sizeof(target) - 1) < 0)
		return errno == EACCES ? -EACCES : 0;
	return strcmp(target, PERMIT_LINK) == 0;
}

/* It looks again at what it has opened, in case the process has put another file in its place. */
static int open_if_permit(int folder, const char *name)
{
	char own_link[32];
	int found = is_permit(folder, name);

	if (found <= 0)
		return found ?: -ENOENT;

	int fd = openat(folder, name, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	if (fd < 0)
		return -errno;
	snprintf(own_link, sizeof(own_link), "/proc/self/fd/%d", fd);
	if (is_permit(AT_FDCWD, own_link) > 0)
		return fd;
	close(fd);
	return -ENOENT;
}

static int open_permit(pid_t parent)
{
	char path[32];
	int result = -ENOENT;

	snprintf(path, sizeof(path), "/proc/%d/fd", parent);

	DIR *folder = opendir(path);

	if (!folder)
		return -errno;
	for (const struct dirent *entry; result == -ENOENT && (entry = readdir(folder));)
		result = open_if_permit(dirfd(folder), entry->d_name);
	closedir(folder);
	return result;
}

int permit_grant(pid_t parent, const char *program, struct error *error)
{
	/* Linux would judge our file's capabilities, which whoever names the program lacks. */
	if (getauxval(AT_SECURE) && getuid() != 0)
		return error_set(error, -EPERM,
				 "this program's file capabilities do not count for an upgrade; "
				 "use sudo");

	const char *text = program ?: "";
	int fd = open_permit(parent);

	if (fd == -ENOENT)
		return error_set(error, fd,
				 "the daemon's process cannot be seen from here; run this on its "
				 "machine, and in its container if it has one");
	if (fd < 0)
		return error_set(
			error, fd,
			"process %d, the daemon's parent: %s; an upgrade needs the user and "
			"the capabilities that the daemon was started with, so use sudo",
			parent, strerror(-fd));
	if (flock(fd, LOCK_EX | LOCK_NB) < 0)
		error_set(error, -EBUSY, "another upgrade is under way; wait for its end");
	else if (ftruncate(fd, 0) < 0 || write(fd, text, strlen(text) + 1) <= (ssize_t)strlen(text))
		error_set(error, -EIO, "cannot name the successor to process %d: %m", parent);
	else
		return fd;
	close(fd);
	return error->code;
}
