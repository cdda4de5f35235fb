/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/mirror/record_file.h"

#include "nvme/support/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ORIGIN_OFFSET 512

/* Which file the record was written to. A copy may be older than the members, so it proves nothing.
 */
struct origin {
	uint64_t inode, birth_seconds, birth_nanoseconds;
};

static int get_origin(int fd, struct origin *origin)
{
	struct statx file = {0};
	int result = statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &file);

	*origin = (struct origin){file.stx_ino, file.stx_btime.tv_sec, file.stx_btime.tv_nsec};
	return result;
}

/* A kill just after the file was made leaves zeros. */
static bool is_copy(const uint8_t *area, const struct origin *origin)
{
	return memcmp(area + ORIGIN_OFFSET, &(struct origin){0}, sizeof(*origin)) != 0 &&
	       memcmp(area + ORIGIN_OFFSET, origin, sizeof(*origin)) != 0;
}

/* A killed daemon's last write must be durable before the other copy is written over. */
int record_file_read(const char *path, void *area, struct error *error)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct origin origin = {0};
	ssize_t size = fd < 0 || fdatasync(fd) < 0 || get_origin(fd, &origin) < 0
			       ? -1
			       : pread(fd, area, RECORD_FILE_SIZE, 0);
	int result = size < 0 ? error_set(error, -errno, "%s: cannot read: %m", path) : 0;

	if (fd >= 0)
		close(fd);
	if (result == 0 && size < (ssize_t)RECORD_FILE_SIZE)
		return error_set(error, -EBADMSG, "%s: is cut short", path);
	if (result == 0 && is_copy(area, &origin))
		return error_set(error, -ESTALE, "%s: is a copy", path);
	return result;
}

int record_file_replace(const char *path, const void *area, struct error *error)
{
	if (atomic_file_write(path, area, RECORD_FILE_SIZE, error) < 0)
		return error->code;

	int fd = open(path, O_WRONLY | O_CLOEXEC), result = 0;
	struct origin origin;

	if (fd < 0 || get_origin(fd, &origin) < 0 ||
	    pwrite(fd, &origin, sizeof(origin), ORIGIN_OFFSET) < 0 || fdatasync(fd) < 0)
		result = error_set(error, -errno, "%s: cannot write: %m", path);
	if (fd >= 0)
		close(fd);
	return result;
}

struct record_file *record_file_open(const char *path, int fd, struct error *error)
{
	struct record_file *file = calloc(1, sizeof(*file));

	if (!file) {
		if (fd >= 0)
			close(fd);
		error_set(error, -ENOMEM, "%s: out of memory", path);
		return NULL;
	}
	file->fd = fd >= 0 ? fd : open(path, O_WRONLY | O_CLOEXEC);

	int result = file->fd < 0 ? -errno : mailbox_thread_start(&file->thread, "nvmfx-mirror");

	file->path = strdup(path);
	if (result == 0 && file->path)
		return file;
	result = result ?: -ENOMEM;
	error_set(error, result, "%s: cannot open: %s", path, strerror(-result));
	record_file_close(file);
	return NULL;
}

void record_file_close(struct record_file *file)
{
	if (!file)
		return;
	mailbox_thread_stop(&file->thread);
	if (file->fd >= 0)
		close(file->fd);
	free(file->path);
	free(file);
}

static bool remove_durably(const char *path)
{
	char copy[PATH_MAX];

	snprintf(copy, sizeof(copy), "%s", path);
	if (unlink(path) < 0 && errno != ENOENT)
		return false;

	int folder = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (folder < 0)
		return errno == ENOENT;

	bool is_synced = fsync(folder) == 0;

	close(folder);
	return is_synced;
}

static void report(struct message *message)
{
	struct record_file *file = container_of(message, struct record_file, message);

	file->done(file->context);
}

static void write_and_sync(struct message *message)
{
	struct record_file *file = container_of(message, struct record_file, message);
	ssize_t size = pwrite(file->fd, file->record, RECORD_SIZE,
			      (off_t)((1 + file->copy) * RECORD_SIZE));

	if (size >= 0 && size < (ssize_t)RECORD_SIZE)
		file->result = -ENOSPC;
	else
		file->result = size < 0 || fdatasync(file->fd) < 0 ? -errno : 0;
	file->is_removed = file->result < 0 && file->is_dispensable && remove_durably(file->path);
	mailbox_post(file->reply_to, message, report);
}

void record_file_start_write(struct record_file *file)
{
	mailbox_post(&file->thread.mailbox, &file->message, write_and_sync);
}
