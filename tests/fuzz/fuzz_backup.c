/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The reader of exported files. The input describes an image with its manifest, or a difference.
 * Its fields may be wrong under the right checksums, and the finished files may be damaged.
 *
 * Records that are taken ascend and lie within the volume. Sound files give back their data, with
 * or without the manifest, and no damage to them goes unnoticed.
 */
#include "daemon/backup/reader.h"
#include "tests/fuzz/support/input.h"

#include <errno.h>
#include <sys/mman.h>

#define GRANULE VOLUME_GRANULE_SIZE
#define MAX_SIZE (2 * BACKUP_MAX_DATA)
#define UNTOUCHED 0x5a /* what a difference leaves as its base has it */

static struct {
	int records_fd, image_fd;
	struct backup_header header;
	struct backup_position position;
	uint64_t size;
	bool is_image, is_forged;
} made;

static uint8_t written[MAX_SIZE], restored[MAX_SIZE], buffer[BACKUP_MAX_DATA];
static struct backup_reader reader;

static void put(int fd, const void *bytes, size_t size, uint64_t offset)
{
	assert_int_equal(pwrite(fd, bytes, size, (off_t)offset), size);
}

static void maybe_forge(void *bytes, size_t size)
{
	if (one_in(24)) {
		twist(bytes, size);
		made.is_forged = true;
	}
}

static void make_header(void)
{
	struct backup_header *header = &made.header;

	*header =
		(struct backup_header){.version = BACKUP_VERSION,
				       .kind = made.is_image ? BACKUP_MANIFEST : BACKUP_DIFFERENCE,
				       .block_size = 512U << pick(4),
				       .snapshot = {1, made.size, .name = "pool/new"}};
	memcpy(header->magic, BACKUP_MAGIC, sizeof(header->magic));
	if (!made.is_image)
		header->base = (struct backup_snapshot){2, GRANULE, .name = "pool/old"};
	maybe_forge(header, offsetof(struct backup_header, snapshot.name));
	maybe_forge(&header->base, sizeof(header->base));
	header->checksum = backup_header_checksum(header);
	put(made.records_fd, header, sizeof(*header), 0);
	made.position = backup_first_position(header);
}

static void add_record(struct backup_record record)
{
	uint8_t *bytes = written + record.offset;
	struct backup_record stored = record;

	memset(bytes, record.type == BACKUP_DATA ? (int)pick(256) : 0, record.size);
	if (record.type == BACKUP_DATA) {
		stored.data_checksum = backup_checksum(0, bytes, record.size);
		put(made.is_image ? made.image_fd : made.records_fd, bytes, record.size,
		    made.is_image ? record.offset : made.position.in_file + sizeof(record));
	}
	maybe_forge(&stored, offsetof(struct backup_record, checksum));
	record.checksum = stored.checksum = backup_record_checksum(&stored, made.position.link);
	put(made.records_fd, &stored, sizeof(stored), made.position.in_file);
	backup_pass_record(&made.position, &made.header, &record);
}

static void make_files(void)
{
	made.is_image = one_in(2);
	made.is_forged = false;
	made.size = GRANULE * (1 + pick(one_in(8) ? MAX_SIZE / GRANULE : 32));
	made.records_fd = memfd_create("records", 0);
	made.image_fd = made.is_image ? memfd_create("image", 0) : -1;
	memset(written, made.is_image ? 0 : UNTOUCHED, made.size);
	if (made.is_image)
		assert_int_equal(ftruncate(made.image_fd, (off_t)made.size), 0);
	make_header();
	while (made.position.in_volume < made.size && pick(8)) {
		uint64_t offset = made.position.in_volume + GRANULE * pick(4);
		uint64_t size = GRANULE * (1 + pick(one_in(4) ? BACKUP_MAX_DATA / GRANULE : 4));
		bool is_zeros = !made.is_image && one_in(3);

		if (offset < made.size)
			add_record((struct backup_record){is_zeros ? BACKUP_ZEROS : BACKUP_DATA,
							  .offset = offset,
							  .size = MIN(size, made.size - offset)});
	}
	add_record((struct backup_record){BACKUP_END, .offset = made.size});
}

static void damage(int fd)
{
	off_t size = lseek(fd, 0, SEEK_END), at = pick(size);
	uint8_t byte = 0;

	if (one_in(3)) {
		assert_int_equal(ftruncate(fd, one_in(4) ? size + 1 + at : at), 0);
		return;
	}
	assert_int_equal(pread(fd, &byte, 1, at), 1);
	byte ^= 1 + pick(255);
	put(fd, &byte, 1, at);
}

static int restore(struct error *error)
{
	const struct backup_record *record = &reader.record;
	uint64_t end = 0;

	memset(restored, made.is_image ? 0 : UNTOUCHED, made.size);
	do {
		if (backup_reader_next(&reader, error) < 0 ||
		    backup_reader_verify(&reader, buffer, error) < 0)
			return error->code;
		assert_true(record->offset >= end && record->size <= VOLUME_MAX_SIZE);
		assert_int_equal((record->offset | record->size) % GRANULE, 0);
		end = record->offset + record->size;
		assert_true(end >= record->offset && end <= reader.header.snapshot.size);
		if (end <= made.size && record->type == BACKUP_DATA)
			memcpy(restored + record->offset, buffer, record->size);
		else if (end <= made.size)
			memset(restored + record->offset, 0, record->size);
	} while (record->type != BACKUP_END);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct error error = {0};

	input_begin(data, size);

	bool is_damaged = one_in(2);

	make_files();
	if (is_damaged)
		damage(made.is_image && one_in(2) ? made.image_fd : made.records_fd);

	int result = backup_reader_start(&reader, made.records_fd, made.image_fd, &error)
			     ?: restore(&error);

	assert_true(result == 0 || *error.text);
	if (!made.is_forged)
		assert_int_equal(result < 0, is_damaged);
	if (!made.is_forged && !is_damaged) {
		assert_int_equal(memcmp(restored, written, made.size), 0);
		if (made.is_image) {
			assert_int_equal(backup_reader_start_raw(&reader, made.image_fd, &error),
					 0);
			assert_int_equal(restore(&error), 0);
			assert_int_equal(memcmp(restored, written, made.size), 0);
		}
	}
	close(made.records_fd);
	if (made.is_image)
		close(made.image_fd);
	return 0;
}
