/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/atomic_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <uuid/uuid.h>

#define MAX_LINKS 40
#define NEW_FILE_MODE 0644
#define TEMPORARY_PREFIX ".nvmfx-"
#define LINK_SIZE 32
#define LOCKED_WITHIN_SECONDS 60

/* Unlike realpath(), this follows a link to a file that does not exist yet. */
static int follow_links(const char *path, char found[PATH_MAX])
{
	char link[PATH_MAX];

	if (snprintf(found, PATH_MAX, "%s", path) >= PATH_MAX)
		return -ENAMETOOLONG;
	for (int i = 0; i < MAX_LINKS; i++) {
		ssize_t length = readlink(found, link, sizeof(link));

		if (length < 0)
			return errno == EINVAL || errno == ENOENT ? 0 : -errno;

		const char *slash = strrchr(found, '/');
		size_t kept = link[0] == '/' || !slash ? 0 : slash + 1 - found;

		if (kept + length >= PATH_MAX)
			return -ENAMETOOLONG;
		memcpy(found + kept, link, length);
		found[kept + length] = '\0';
	}
	return -ELOOP;
}

static int write_and_sync(int fd, const char *bytes, size_t length, const struct stat *old)
{
	if (old &&
	    (fchown(fd, old->st_uid, old->st_gid) < 0 || fchmod(fd, old->st_mode & ALLPERMS) < 0))
		return -errno;
	while (length) {
		ssize_t written = TEMP_FAILURE_RETRY(write(fd, bytes, length));

		if (written < 0)
			return -errno;
		bytes += written;
		length -= written;
	}
	return fsync(fd) < 0 ? -errno : 0;
}

static bool is_temporary_name(const char *name)
{
	uuid_t unique;

	return strncmp(name, TEMPORARY_PREFIX, strlen(TEMPORARY_PREFIX)) == 0 &&
	       uuid_parse(name + strlen(TEMPORARY_PREFIX), unique) == 0;
}

/* A live writer holds a lock on its file, from before the first byte. */
static void remove_if_abandoned(int folder, const char *name)
{
	int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	struct stat status;

	if (fd < 0)
		return;
	if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
	    (status.st_size || time(NULL) > status.st_mtime + LOCKED_WITHIN_SECONDS) &&
	    flock(fd, LOCK_SH | LOCK_NB) == 0)
		unlinkat(folder, name, 0);
	close(fd);
}

/* Only a killed process leaves any, so a run of writes to one folder searches it once. */
static void remove_leftovers(int folder)
{
	static _Atomic uint64_t last_searched;
	struct stat status;

	if (fstat(folder, &status) < 0)
		return;

	uint64_t identity = status.st_ino ^ (uint64_t)status.st_dev << 40;

	if (atomic_exchange(&last_searched, identity) == identity)
		return;

	int fd = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *entries = fd < 0 ? NULL : fdopendir(fd);

	if (!entries) {
		if (fd >= 0)
			close(fd);
		return;
	}
	for (const struct dirent *entry; (entry = readdir(entries));)
		if (is_temporary_name(entry->d_name))
			remove_if_abandoned(folder, entry->d_name);
	closedir(entries);
}

/*
 * Where the file system and /proc allow it, the file has no name until it is whole, so that a kill
 * leaves nothing. `link` is then the path by which to name it, and otherwise empty.
 */
static int create_temporary(int folder, const char *name, mode_t mode, char link[LINK_SIZE])
{
	int fd = openat(folder, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);

	if (fd >= 0) {
		snprintf(link, LINK_SIZE, "/proc/self/fd/%d", fd);
		if (access(link, F_OK) == 0)
			return fd;
		close(fd);
	}
	link[0] = '\0';
	return openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
}

static int replace(int folder, const char *path, const char *bytes, size_t length,
		   const struct stat *old)
{
	char temporary[sizeof(TEMPORARY_PREFIX) + UUID_STR_LEN] = TEMPORARY_PREFIX, link[LINK_SIZE];
	uuid_t unique;

	uuid_generate_random(unique);
	uuid_unparse(unique, temporary + strlen(TEMPORARY_PREFIX));

	int fd = create_temporary(folder, temporary, old ? S_IRUSR | S_IWUSR : NEW_FILE_MODE, link);

	if (fd < 0)
		return -errno;
	/* Where this fails, it fails for remove_if_abandoned() too. */
	flock(fd, LOCK_EX | LOCK_NB);

	int result = write_and_sync(fd, bytes, length, old);

	if (result == 0 && link[0] &&
	    linkat(AT_FDCWD, link, folder, temporary, AT_SYMLINK_FOLLOW) < 0)
		result = -errno;
	if (result == 0 && renameat(folder, temporary, AT_FDCWD, path) < 0)
		result = -errno;
	if (result < 0)
		unlinkat(folder, temporary, 0);
	close(fd);
	return result;
}

static int explain(const char *path, int code, struct error *error)
{
	const char *way_out = "choose another place";

	if (code == -ENOENT)
		way_out = "make its folder first";
	else if (code == -EACCES || code == -EPERM)
		way_out = "run as a user who owns it and may write to its folder";
	else if (code == -ENOSPC || code == -EDQUOT)
		way_out = "free some space";
	else if (code == -EFBIG)
		way_out = "raise `ulimit -f` or LimitFSIZE=";
	return error_set(error, code, "%s: cannot write: %s; nothing was changed, so %s", path,
			 strerror(-code), way_out);
}

int atomic_file_write(const char *path, const char *bytes, size_t length, struct error *error)
{
	char found[PATH_MAX], folder_path[PATH_MAX];
	struct stat old;
	bool exists = stat(path, &old) == 0;

	/* This refuses a link that the kernel will not follow, like another user's in /tmp. */
	if (!exists && errno != ENOENT)
		return explain(path, -errno, error);
	if (exists && !S_ISREG(old.st_mode))
		return error_set(error, -EINVAL, "%s: is a %s; name a regular file", path,
				 S_ISDIR(old.st_mode) ? "directory" : "special file");
	if (exists && access(path, W_OK) < 0)
		return explain(path, -errno, error);

	int result = follow_links(path, found);

	if (result < 0)
		return explain(path, result, error);
	memcpy(folder_path, found, strlen(found) + 1);

	int folder = open(dirname(folder_path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (folder < 0)
		return explain(path, -errno, error);
	remove_leftovers(folder);
	result = replace(folder, found, bytes, length, exists ? &old : NULL);
	if (result < 0)
		explain(path, result, error);
	else if (fsync(folder) < 0 && errno != EINVAL)
		result = error_set(error, -errno,
				   "%s: written, but its folder cannot be synced: %m; save again",
				   path);
	close(folder);
	return result;
}
