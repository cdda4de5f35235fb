/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/backup/writer.h"

#include "daemon/backup/reader.h"
#include "nvme/bdev/file/claim.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/statvfs.h>

#define FILE_MODE 0600

static bool has_image(const struct backup_writer *writer)
{
	return writer->header.kind == BACKUP_MANIFEST;
}

static struct backup_output *records_of(struct backup_writer *writer)
{
	return has_image(writer) ? &writer->manifest : &writer->named;
}

static int fail_writing(const char *path, struct error *error)
{
	const char *way_out = "";

	if (errno == ENOSPC || errno == EDQUOT)
		way_out = "; free some space, and run this again to go on";
	else if (errno == ENOENT)
		way_out = "; make its folder first";
	else if (errno == EFBIG)
		way_out = "; choose a file system for larger files, or raise `ulimit -f`";
	return error_set(error, -errno, "%.500s: cannot write: %m%s", path, way_out);
}

static int write_at(const struct backup_output *output, const void *bytes, size_t size,
		    uint64_t offset, struct error *error)
{
	for (size_t done = 0; done < size;) {
		ssize_t part = TEMP_FAILURE_RETRY(pwrite(output->fd, (const uint8_t *)bytes + done,
							 size - done, (off_t)(offset + done)));

		if (part < 0)
			return fail_writing(output->partial, error);
		done += part;
	}
	return 0;
}

static int resize(const struct backup_output *output, uint64_t size, struct error *error)
{
	return ftruncate(output->fd, (off_t)size) < 0 ? fail_writing(output->partial, error) : 0;
}

static bool name_output(struct backup_output *output, const char *path, const char *suffix)
{
	*output = (struct backup_output){.fd = -1, .claim_fd = -1};
	snprintf(output->path, PATH_MAX, "%s%s", path, suffix);
	return snprintf(output->partial, PATH_MAX, "%s%s" PARTIAL_SUFFIX, path, suffix) < PATH_MAX;
}

static bool ends_with(const char *path, const char *suffix)
{
	const char *last = strrchr(path, '.');

	return last && strcmp(last, suffix) == 0;
}

static bool is_same_export(const struct backup_header *one, const struct backup_header *other)
{
	return one->kind == other->kind && one->snapshot.size == other->snapshot.size &&
	       one->snapshot.content_id == other->snapshot.content_id &&
	       one->base.content_id == other->base.content_id;
}

static bool has_same_export(const struct backup_writer *writer, const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
	struct backup_header found;
	struct error ignored;

	if (fd < 0)
		return false;

	bool is_same = backup_read_header(fd, &found, &ignored) == 0 &&
		       is_same_export(&found, &writer->header);

	close(fd);
	return is_same;
}

/* The claim keeps a daemon or QEMU from opening the file until it has been replaced. */
static int claim_existing(struct backup_output *output, bool may_replace, struct error *error)
{
	struct stat status;

	if (output->claim_fd >= 0)
		close(output->claim_fd);
	output->claim_fd = -1;
	if (lstat(output->path, &status) < 0)
		return errno == ENOENT ? 0 : fail_writing(output->path, error);
	if (!S_ISREG(status.st_mode))
		return error_set(error, -EINVAL,
				 "%.500s: is a folder, link or device; name a regular file",
				 output->path);
	if (!may_replace)
		return error_set(
			error, -EEXIST,
			"%.500s: exists; choose another name, or add --force to replace it",
			output->path);
	output->claim_fd =
		file_claim(&(struct bdev_options){.source = output->path}, &status, error);
	return MIN(output->claim_fd, 0);
}

/* A kill between the two renames leaves this export's own manifest. */
static int claim_names(struct backup_writer *writer, struct error *error)
{
	return claim_existing(&writer->named, writer->overwrites, error)
		       ?: claim_existing(&writer->manifest,
					 writer->overwrites ||
						 has_same_export(writer, writer->manifest.path),
					 error);
}

static int open_folder(const struct backup_writer *writer, struct error *error)
{
	char path[PATH_MAX];

	memcpy(path, writer->named.path, sizeof(path));

	int fd = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? fail_writing(writer->named.path, error) : fd;
}

static int check_room(const struct backup_writer *writer, uint64_t data_size, struct error *error)
{
	char needed[SIZE_TEXT_SIZE], left[SIZE_TEXT_SIZE];
	int folder = open_folder(writer, error);
	struct statvfs space;
	struct stat partial;

	if (folder < 0)
		return folder;

	bool is_known = fstatvfs(folder, &space) == 0 && space.f_blocks;

	close(folder);
	if (!is_known || writer->overwrites)
		return 0;

	uint64_t room = (geteuid() ? space.f_bavail : space.f_bfree) * space.f_frsize;

	if (lstat(writer->named.partial, &partial) == 0)
		room += partial.st_blocks * DEV_BSIZE;
	if (data_size <= room)
		return 0;
	return error_set(
		error, -ENOSPC,
		"%.500s: needs up to %s, and its file system has %s free; free some space, "
		"or add --force if the data is mostly zeros or will be compressed",
		writer->named.path, format_size(data_size, needed), format_size(room, left));
}

/* In a folder that others can write to, one of them may have put a file or a link there. */
static int open_partial(struct backup_output *output, struct error *error)
{
	struct stat status;

	output->fd = open(output->partial, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, FILE_MODE);

	bool is_new = output->fd >= 0;

	if (!is_new && errno == EEXIST)
		output->fd = open(output->partial, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (output->fd < 0 || fstat(output->fd, &status) < 0)
		return fail_writing(output->partial, error);
	if (flock(output->fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
		return error_set(error, -EBUSY, "%.500s: another export or a daemon is using it",
				 output->partial);
	if (!is_new &&
	    (!S_ISREG(status.st_mode) || status.st_nlink != 1 || status.st_uid != geteuid()))
		return error_set(error, -EPERM, "%.500s: is not this user's own file; remove it",
				 output->partial);
	fchmod(output->fd, FILE_MODE);
	return 0;
}

static bool is_absent_or_empty(const char *path)
{
	struct stat status;

	return lstat(path, &status) < 0 || !status.st_size;
}

static int check_partial_files(struct backup_writer *writer, struct error *error)
{
	const char *records = records_of(writer)->partial;
	const char *found = is_absent_or_empty(records) ? writer->named.partial : records;

	if (writer->overwrites || is_absent_or_empty(found) || has_same_export(writer, records) ||
	    has_same_export(writer, writer->manifest.path))
		return 0;
	return error_set(error, -EEXIST,
			 "%.500s: is not from this export; remove it, or add --force", found);
}

/* Sets `position` after the last record that is sound, and before any BACKUP_END. */
static int find_sound_part(struct backup_writer *writer, struct error *error)
{
	struct backup_reader *reader = malloc(sizeof(*reader) + BACKUP_MAX_DATA);
	struct error ignored;

	if (!reader)
		return error_set(error, -ENOMEM, "out of memory");
	if (backup_reader_start(reader, records_of(writer)->fd,
				has_image(writer) ? writer->named.fd : -1, &ignored) == 0 &&
	    is_same_export(&reader->header, &writer->header)) {
		writer->header = reader->header;
		do
			writer->position = reader->position;
		while (backup_reader_next(reader, &ignored) == 0 &&
		       reader->record.type != BACKUP_END &&
		       backup_reader_verify(reader, (uint8_t *)(reader + 1), &ignored) == 0);
	}
	free(reader);
	return 0;
}

/* After a failed sync the page cache may show what the disk lacks, so nothing can be kept. */
static int sync_output(const struct backup_output *output, struct error *error)
{
	if (output->fd < 0 || fsync(output->fd) == 0)
		return 0;
	fail_writing(output->partial, error);
	unlink(output->partial);
	return error->code;
}

/* The header is durable first, so that the next run knows what a power cut leaves for its own. */
static int cut_to_position(struct backup_writer *writer, struct error *error)
{
	if (write_at(records_of(writer), &writer->header, sizeof(writer->header), 0, error) < 0 ||
	    resize(records_of(writer), writer->position.in_file, error) < 0 ||
	    sync_output(records_of(writer), error) < 0)
		return error->code;
	if (!has_image(writer))
		return 0;
	return resize(&writer->named, writer->position.in_volume, error)
		       ?: resize(&writer->named, writer->header.snapshot.size, error);
}

int backup_writer_open(struct backup_writer *writer, const char *path,
		       const struct backup_header *header, uint64_t data_size, bool overwrites,
		       struct error *error)
{
	*writer = (struct backup_writer){.header = *header, .overwrites = overwrites};
	memcpy(writer->header.magic, BACKUP_MAGIC, sizeof(writer->header.magic));
	writer->header.version = BACKUP_VERSION;
	writer->header.checksum = backup_header_checksum(&writer->header);
	writer->position = backup_first_position(&writer->header);
	name_output(&writer->named, path, "");
	if (!name_output(&writer->manifest, path, MANIFEST_SUFFIX))
		return error_set(error, -ENAMETOOLONG, "the file's name is too long");
	if (ends_with(path, PARTIAL_SUFFIX) || ends_with(path, MANIFEST_SUFFIX))
		return error_set(
			error, -EINVAL,
			"%.500s: an export's other files end like that; choose another name", path);
	if (claim_names(writer, error) < 0 || check_partial_files(writer, error) < 0 ||
	    check_room(writer, data_size, error) < 0)
		return error->code;
	if (open_partial(&writer->named, error) < 0 ||
	    (has_image(writer) && open_partial(&writer->manifest, error) < 0))
		return error->code;
	return find_sound_part(writer, error) ?: cut_to_position(writer, error);
}

static void close_output(struct backup_output *output)
{
	if (output->fd >= 0)
		close(output->fd);
	if (output->claim_fd >= 0)
		close(output->claim_fd);
	output->fd = output->claim_fd = -1;
}

void backup_writer_close(struct backup_writer *writer)
{
	close_output(&writer->named);
	close_output(&writer->manifest);
}

static int put_record(struct backup_writer *writer, struct backup_record record,
		      const uint8_t *data, struct error *error)
{
	struct backup_position *position = &writer->position;

	if (data) {
		record.data_checksum = backup_checksum(0, data, record.size);
		if (write_at(&writer->named, data, record.size,
			     has_image(writer) ? record.offset : position->in_file + sizeof(record),
			     error) < 0)
			return error->code;
	}
	record.checksum = backup_record_checksum(&record, position->link);
	if (write_at(records_of(writer), &record, sizeof(record), position->in_file, error) < 0)
		return error->code;
	backup_pass_record(position, &writer->header, &record);
	return 0;
}

/* Zeros that a host has written take no room either. */
int backup_writer_add(struct backup_writer *writer, uint64_t offset, uint64_t size,
		      const uint8_t *data, struct error *error)
{
	for (uint64_t at = 0, run; at < size; at += run) {
		bool is_zeros = !data || backup_is_zero_granule(data + at);

		run = size - at;
		if (data)
			run = backup_measure_run(data + at, MIN(run, BACKUP_MAX_DATA), is_zeros);

		struct backup_record record = {is_zeros ? BACKUP_ZEROS : BACKUP_DATA,
					       .offset = offset + at, .size = run};

		if (!(is_zeros && has_image(writer)) &&
		    put_record(writer, record, is_zeros ? NULL : data + at, error) < 0)
			return error->code;
	}
	return 0;
}

/* NFS lacks RENAME_NOREPLACE. There, claim_names() has looked a moment ago. */
static int publish(const struct backup_output *output, struct error *error)
{
	unsigned flags = output->claim_fd < 0 ? RENAME_NOREPLACE : 0;

	if (output->fd < 0 && output->claim_fd < 0)
		return 0;
	if (output->fd < 0)
		return unlink(output->path) < 0 ? fail_writing(output->path, error) : 0;
	if (renameat2(AT_FDCWD, output->partial, AT_FDCWD, output->path, flags) == 0 ||
	    (errno == EINVAL && rename(output->partial, output->path) == 0))
		return 0;
	return fail_writing(output->path, error);
}

int backup_writer_finish(struct backup_writer *writer, struct error *error)
{
	struct backup_record end = {BACKUP_END, .offset = writer->header.snapshot.size};

	if (put_record(writer, end, NULL, error) < 0 || sync_output(&writer->named, error) < 0 ||
	    sync_output(&writer->manifest, error) < 0 || claim_names(writer, error) < 0 ||
	    publish(&writer->manifest, error) < 0 || publish(&writer->named, error) < 0)
		return error->code;

	int folder = open_folder(writer, error);

	if (folder < 0)
		return folder;

	int result =
		fsync(folder) < 0 && errno != EINVAL ? fail_writing(writer->named.path, error) : 0;

	close(folder);
	return result;
}

static bool is_unlocked(int fd)
{
	return fd >= 0 && (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK);
}

void backup_remove_partial(const char *path)
{
	struct backup_output named, manifest;
	struct backup_header header;
	struct error ignored;

	name_output(&named, path, "");
	if (!name_output(&manifest, path, MANIFEST_SUFFIX))
		return;
	named.fd = open(named.partial, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	manifest.fd = open(manifest.partial, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (is_unlocked(named.fd) &&
	    backup_read_header(manifest.fd >= 0 ? manifest.fd : named.fd, &header, &ignored) == 0) {
		unlink(named.partial);
		unlink(manifest.partial);
	}
	close_output(&named);
	close_output(&manifest);
}
