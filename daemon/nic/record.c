/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/nic/record.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define RECORD_FOLDER "%s/run/nvmfxd"

/* A cookie (Linux 5.14) is never used again; the inode of a namespace that has gone may be. */
static uint64_t namespace_id(const struct nic *nic)
{
	uint64_t cookie;
	socklen_t size = sizeof(cookie);
	struct stat status;

	if (getsockopt(nic->socket, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size) == 0)
		return cookie;
	return stat("/proc/thread-self/ns/net", &status) == 0 ? status.st_ino : 0;
}

static void format_path(char path[PATH_MAX], const struct nic *nic, const char *kind)
{
	snprintf(path, PATH_MAX, RECORD_FOLDER "/net%" PRIu64 "-if%u.%s", nic->root,
		 namespace_id(nic), nic->ifindex, kind);
}

/* -ESTALE means that the last owner deleted the file before we had the lock. */
static int open_locked(const char *path)
{
	int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
	struct stat status;
	int result;

	if (fd < 0)
		return -errno;
	if (flock(fd, LOCK_EX | LOCK_NB) < 0 || fstat(fd, &status) < 0)
		result = -errno;
	else
		result = status.st_nlink ? fd : -ESTALE;
	if (result < 0)
		close(fd);
	return result;
}

int nic_record_open(struct nic_record *record, const struct nic *nic, const char *kind,
		    size_t entry_size)
{
	char folder[PATH_MAX];

	snprintf(folder, sizeof(folder), RECORD_FOLDER, nic->root);
	format_path(record->path, nic, kind);
	record->entry_size = entry_size;
	if (mkdir(folder, 0755) < 0 && errno != EEXIST)
		record->fd = -errno;
	else if ((record->fd = open_locked(record->path)) == -ESTALE)
		record->fd = open_locked(record->path);
	return MIN(record->fd, 0);
}

bool nic_record_exists(const struct nic *nic, const char *kind)
{
	char path[PATH_MAX];

	format_path(path, nic, kind);
	return access(path, F_OK) == 0;
}

bool nic_record_read(const struct nic_record *record, size_t index, void *entry)
{
	return pread(record->fd, entry, record->entry_size, index * record->entry_size) ==
	       (ssize_t)record->entry_size;
}

int nic_record_write(const struct nic_record *record, size_t index, const void *entry)
{
	ssize_t written = pwrite(record->fd, entry, record->entry_size, index * record->entry_size);

	if (written < 0)
		return -errno;
	return (size_t)written == record->entry_size ? 0 : -ENOSPC;
}

void nic_record_close(struct nic_record *record, bool keep)
{
	if (record->fd < 0)
		return;
	if (!keep)
		unlink(record->path);
	close(record->fd);
	record->fd = -1;
}
