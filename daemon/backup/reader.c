/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/backup/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#define GRANULE VOLUME_GRANULE_SIZE

/* Returns how many bytes the file had there. */
static ssize_t read_at(int fd, void *buffer, size_t size, uint64_t offset, struct error *error)
{
	size_t done = 0;

	while (done < size) {
		ssize_t part = TEMP_FAILURE_RETRY(
			pread(fd, (uint8_t *)buffer + done, size - done, (off_t)(offset + done)));

		if (part < 0)
			return error_set(error, -EIO, "cannot read it: %m");
		if (part == 0)
			break;
		done += part;
	}
	return (ssize_t)done;
}

static int read_whole(int fd, void *buffer, size_t size, uint64_t offset, struct error *error)
{
	ssize_t done = read_at(fd, buffer, size, offset, error);

	if (done >= 0 && (size_t)done < size)
		return error_set(error, -EBADMSG, "it is truncated, or its export did not finish");
	return done < 0 ? error->code : 0;
}

static uint64_t size_of_file(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 ? status.st_size : 0;
}

static bool is_snapshot_sound(const struct backup_snapshot *snapshot)
{
	return snapshot->content_id && snapshot->content_id <= INT64_MAX && snapshot->size &&
	       snapshot->size % GRANULE == 0 && snapshot->size <= VOLUME_MAX_SIZE &&
	       snapshot->created_at <= INT64_MAX &&
	       memchr(snapshot->name, 0, sizeof(snapshot->name));
}

static bool is_header_sound(const struct backup_header *header)
{
	static const struct backup_snapshot none;
	uint32_t block_size = header->block_size;

	if (!is_snapshot_sound(&header->snapshot) || block_size < BDEV_MIN_BLOCK_SIZE ||
	    block_size > GRANULE || block_size & (block_size - 1))
		return false;
	if (header->kind == BACKUP_MANIFEST)
		return memcmp(&header->base, &none, sizeof(none)) == 0;
	return header->kind == BACKUP_DIFFERENCE && is_snapshot_sound(&header->base);
}

int backup_read_header(int fd, struct backup_header *header, struct error *error)
{
	*header = (struct backup_header){0};

	int result = read_whole(fd, header, sizeof(*header), 0, error);

	if (result != -EIO && memcmp(header->magic, BACKUP_MAGIC, sizeof(header->magic)) != 0)
		return error_set(error, -ENOMSG, "it was not written by `nvmfxd volume export`");
	if (result < 0)
		return result;
	if (header->version > BACKUP_VERSION)
		return error_set(
			error, -EPROTONOSUPPORT,
			"it has format %u, and this nvmfxd reads format %d; it is damaged, "
			"or needs a later release",
			header->version, BACKUP_VERSION);
	if (header->checksum != backup_header_checksum(header) || !is_header_sound(header))
		return error_set(error, -EBADMSG, "its header is damaged");
	return 0;
}

int backup_reader_start(struct backup_reader *reader, int records_fd, int image_fd,
			struct error *error)
{
	const struct backup_header *header = &reader->header;

	reader->records_fd = records_fd;
	reader->image_fd = image_fd;
	reader->chunk_size = 0;
	if (backup_read_header(records_fd, &reader->header, error) < 0)
		return image_fd < 0 ? error->code : error_prefix(error, "its manifest");
	if (image_fd < 0 && header->kind == BACKUP_MANIFEST)
		return error_set(error, -EINVAL, "it is a manifest; name the image beside it");
	if (image_fd >= 0 && header->kind != BACKUP_MANIFEST)
		return error_set(error, -EBADMSG, "its manifest is a difference");
	if (image_fd >= 0 && size_of_file(image_fd) != header->snapshot.size)
		return error_set(error, -EBADMSG,
				 "it is truncated, or not its manifest's image: it has %" PRIu64
				 " bytes, and should have %" PRIu64,
				 size_of_file(image_fd), header->snapshot.size);
	backup_reader_rewind(reader);
	return 0;
}

/* The id lets an import go on, and end, only with the same file, unchanged. */
static uint64_t raw_id_of(const struct stat *status)
{
	const uint64_t facts[] = {status->st_ino, status->st_size, status->st_ctim.tv_sec,
				  status->st_ctim.tv_nsec};

	return backup_checksum(0, facts, sizeof(facts)) >> 1 | 1;
}

int backup_reader_start_raw(struct backup_reader *reader, int image_fd, struct error *error)
{
	struct stat status;

	reader->records_fd = -1;
	reader->image_fd = image_fd;
	reader->chunk_size = 0;
	if (fstat(image_fd, &status) < 0)
		return error_set(error, -EIO, "cannot read it: %m");
	if (!status.st_size || (uint64_t)status.st_size > VOLUME_MAX_SIZE)
		return error_set(error, -EINVAL, "it is empty, or larger than a volume can be");
	reader->header = (struct backup_header){
		.kind = BACKUP_MANIFEST,
		.snapshot = {.content_id = raw_id_of(&status),
			     .size = align_up(status.st_size, GRANULE)},
	};
	backup_reader_rewind(reader);
	return 0;
}

static int open_regular(const char *path, struct error *error)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	struct stat status;

	if (fd < 0)
		return error_set(error, -errno, "cannot open it: %m");
	if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
		return fd;
	close(fd);
	return error_set(error, -EINVAL, "it is not a regular file");
}

static bool is_partial(const char *path)
{
	const char *suffix = strrchr(path, '.');

	return suffix && strcmp(suffix, PARTIAL_SUFFIX) == 0;
}

/* A host can write anything at the start of an image, so the manifest is looked for first. */
int backup_reader_open(struct backup_reader *reader, const char *path, bool is_raw,
		       struct error *error)
{
	char manifest[PATH_MAX + sizeof(MANIFEST_SUFFIX)];

	reader->records_fd = reader->image_fd = -1;
	if (is_partial(path))
		return error_set(error, -EBADMSG, "its export did not finish; run that again");

	int fd = open_regular(path, error);

	if (fd < 0)
		return fd;
	snprintf(manifest, sizeof(manifest), "%s" MANIFEST_SUFFIX, path);
	reader->image_fd = fd;
	if (is_raw)
		return backup_reader_start_raw(reader, fd, error);

	int manifest_fd = open_regular(manifest, error);

	if (manifest_fd >= 0)
		return backup_reader_start(reader, manifest_fd, fd, error);
	if (manifest_fd != -ENOENT && manifest_fd != -ENAMETOOLONG)
		return error_prefix(error, "its manifest");

	int result = backup_reader_start(reader, fd, -1, error);

	if (result == -ENOMSG)
		return error_set(error, -ENOMSG,
				 "it is no difference, and has no %.300s beside it to check it by; "
				 "`nvmfxd volume import --raw` takes any raw image unchecked",
				 manifest);
	return result;
}

void backup_reader_close(struct backup_reader *reader)
{
	if (reader->records_fd >= 0)
		close(reader->records_fd);
	if (reader->image_fd >= 0)
		close(reader->image_fd);
}

/* A raw image's last granule may be short. */
static int read_image(const struct backup_reader *reader, uint8_t *data, size_t size,
		      uint64_t offset, struct error *error)
{
	ssize_t done = read_at(reader->image_fd, data, size, offset, error);

	if (done < 0)
		return error->code;
	if (size - done >= GRANULE)
		return error_set(error, -EBADMSG, "it was truncated while it was being read");
	memset(data + done, 0, size - done);
	return 0;
}

/* Moves `*at` past the holes, and reads the chunk there unless it has come to `end`. */
static int load_chunk(struct backup_reader *reader, uint64_t *at, uint64_t end, struct error *error)
{
	off_t data = lseek(reader->image_fd, (off_t)*at, SEEK_DATA);

	if (data >= 0)
		*at = MIN(end, (uint64_t)data / GRANULE * GRANULE);
	else if (errno == ENXIO)
		*at = end;
	reader->chunk_offset = *at;
	reader->chunk_size = 0;

	size_t size = MIN(end - *at, sizeof(reader->chunk));

	if (read_image(reader, reader->chunk, size, *at, error) < 0)
		return error->code;
	reader->chunk_size = size;
	return 0;
}

/* The image's first granules between `at` and `end` that are not zeros; or none, at `end`. */
static int find_data(struct backup_reader *reader, uint64_t at, uint64_t end,
		     struct volume_range *found, struct error *error)
{
	*found = (struct volume_range){.offset = end};
	while (at < end) {
		if (at - reader->chunk_offset >= reader->chunk_size &&
		    load_chunk(reader, &at, end, error) < 0)
			return error->code;

		const uint8_t *data = reader->chunk + (at - reader->chunk_offset);
		size_t left = MIN(end, reader->chunk_offset + reader->chunk_size) - at;
		size_t zeros = backup_measure_run(data, left, true);

		at += zeros;
		if (zeros < left) {
			*found = (struct volume_range){
				.offset = at,
				.size = backup_measure_run(data + zeros, left - zeros, false)};
			break;
		}
	}
	return 0;
}

static int check_is_unchanged(const struct backup_reader *reader, struct error *error)
{
	struct stat status;

	if (fstat(reader->image_fd, &status) < 0)
		return error_set(error, -EIO, "cannot read it: %m");
	if (raw_id_of(&status) != reader->header.snapshot.content_id)
		return error_set(error, -EBADMSG, "it was changed while it was being read");
	return 0;
}

static int make_up_record(struct backup_reader *reader, struct error *error)
{
	struct volume_range found;

	if (find_data(reader, reader->position.in_volume, reader->header.snapshot.size, &found,
		      error) < 0)
		return error->code;
	reader->record = (struct backup_record){found.size ? BACKUP_DATA : BACKUP_END,
						.offset = found.offset, .size = found.size};
	return found.size ? 0 : check_is_unchanged(reader, error);
}

static bool is_record_sound(const struct backup_reader *reader)
{
	const struct backup_record *record = &reader->record;
	uint64_t size = reader->header.snapshot.size;

	if ((record->offset | record->size) % GRANULE ||
	    record->offset < reader->position.in_volume || record->offset > size ||
	    record->size > size - record->offset)
		return false;
	if (record->type == BACKUP_END)
		return record->offset == size;
	if (record->type == BACKUP_ZEROS)
		return record->size && reader->header.kind == BACKUP_DIFFERENCE;
	return record->type == BACKUP_DATA && record->size && record->size <= BACKUP_MAX_DATA;
}

static int read_record(struct backup_reader *reader, struct error *error)
{
	struct backup_record *record = &reader->record;
	uint64_t at = reader->position.in_file;

	if (read_whole(reader->records_fd, record, sizeof(*record), at, error) < 0)
		return error->code;
	if (record->checksum != backup_record_checksum(record, reader->position.link) ||
	    !is_record_sound(reader))
		return error_set(error, -EBADMSG, "its record at byte %" PRIu64 " is damaged", at);
	if (record->type == BACKUP_END && size_of_file(reader->records_fd) != at + sizeof(*record))
		return error_set(error, -EBADMSG,
				 "it is damaged: it goes on after its last record");
	return 0;
}

int backup_reader_next(struct backup_reader *reader, struct error *error)
{
	if (reader->records_fd < 0 && make_up_record(reader, error) < 0)
		return error->code;
	if (reader->records_fd >= 0 && read_record(reader, error) < 0)
		return reader->image_fd < 0 ? error->code : error_prefix(error, "its manifest");
	reader->gap_start = reader->position.in_volume;
	backup_pass_record(&reader->position, &reader->header, &reader->record);
	return 0;
}

static int refuse_data(uint64_t offset, struct error *error)
{
	return error_set(error, -EBADMSG,
			 "it is damaged, or was changed: the data for byte %" PRIu64
			 " of the volume is not what was exported",
			 offset);
}

int backup_reader_verify(struct backup_reader *reader, uint8_t *data, struct error *error)
{
	const struct backup_record *record = &reader->record;
	struct volume_range stray = {0};

	if (reader->records_fd < 0)
		return read_image(reader, data, record->size, record->offset, error);
	if (reader->image_fd >= 0 &&
	    find_data(reader, reader->gap_start, record->offset, &stray, error) < 0)
		return error->code;
	if (stray.size)
		return refuse_data(stray.offset, error);
	if (record->type != BACKUP_DATA)
		return 0;

	int result =
		reader->image_fd >= 0
			? read_whole(reader->image_fd, data, record->size, record->offset, error)
			: read_whole(reader->records_fd, data, record->size,
				     reader->position.in_file - record->size, error);

	if (result == 0 && backup_checksum(0, data, record->size) != record->data_checksum)
		return refuse_data(record->offset, error);
	return result;
}
