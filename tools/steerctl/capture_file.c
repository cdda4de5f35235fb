/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/steerctl/capture_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool capture_file_is_stdout(const char *path)
{
	return strcmp(path, "-") == 0;
}

int capture_file_check(const char *path, bool may_replace, struct error *error)
{
	struct stat status;

	if (capture_file_is_stdout(path))
		return isatty(STDOUT_FILENO)
			       ? error_set(error, -EINVAL,
					   "standard output is a terminal; name a file, or pipe "
					   "the capture to `tshark -r -`")
			       : 0;
	if (lstat(path, &status) < 0)
		return 0;
	if (!S_ISREG(status.st_mode))
		return error_set(error, -EEXIST,
				 "%.300s exists and is not a regular file; name a new file, or use "
				 "`-w -` for standard output",
				 path);
	if (status.st_size && !may_replace)
		return error_set(error, -EEXIST,
				 "%.300s exists; name another file, or replace it with --force",
				 path);
	return 0;
}

int capture_file_create(struct capture_file *file, const char *path, bool may_replace,
			struct error *error)
{
	*file = (struct capture_file){.name = "standard output", .fd = STDOUT_FILENO};
	if (capture_file_check(path, may_replace, error) < 0)
		return error->code;
	if (capture_file_is_stdout(path))
		return 0;
	file->name = path;
	/* An old file is never reused: others may own it, or have it open. */
	file->fd = unlink(path) == 0 || errno == ENOENT
			   ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR)
			   : -1;
	if (file->fd < 0)
		return error_set(error, -errno, "cannot create %.300s: %s; name another file", path,
				 strerror(errno));
	return 0;
}

int capture_file_append(struct capture_file *file, const void *bytes, size_t length,
			struct error *error)
{
	for (size_t done = 0; done < length;) {
		ssize_t written = TEMP_FAILURE_RETRY(
			write(file->fd, (const char *)bytes + done, length - done));

		if (written < 0) {
			error_set(error, -errno, "cannot write to %.300s: %s", file->name,
				  strerror(errno));
			if (file->fd != STDOUT_FILENO && ftruncate(file->fd, (off_t)file->size) < 0)
				error_prefix(error, "the last packet is cut short");
			return error->code;
		}
		done += written;
	}
	file->size += length;
	return 0;
}

int capture_file_close(struct capture_file *file, struct error *error)
{
	if (file->fd != STDOUT_FILENO && close(file->fd) < 0)
		return error_set(error, -errno, "cannot write to %.300s: %s", file->name,
				 strerror(errno));
	return 0;
}
