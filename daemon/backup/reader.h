/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Reads an export's records in order, and trusts nothing in the files. Whatever is truncated or
 * damaged fails with -EBADMSG. The errors do not name the file.
 */
#pragma once

#include "daemon/backup/format.h"

/* It is large, so keep it off the stack. */
struct backup_reader {
	int records_fd; /* -1 for a raw image without a manifest */
	int image_fd;	/* -1 for a difference */
	struct backup_header header;
	struct backup_position position;
	struct backup_record record; /* the last that was read */
	uint64_t gap_start;	     /* where the record before that ended */

	uint64_t chunk_offset, chunk_size; /* of the image, in the search for data */
	uint8_t chunk[BACKUP_MAX_DATA];
};

/* Reads only the header. -ENOMSG if the file is none of ours. */
int backup_read_header(int fd, struct backup_header *header, struct error *error);

/* Both leave the descriptors the caller's. The second makes up a manifest for any image. */
int backup_reader_start(struct backup_reader *reader, int records_fd, int image_fd,
			struct error *error);
int backup_reader_start_raw(struct backup_reader *reader, int image_fd, struct error *error);

/* Opens a finished export by its name, or with `is_raw` an image. Close it after a failure too. */
int backup_reader_open(struct backup_reader *reader, const char *path, bool is_raw,
		       struct error *error);
void backup_reader_close(struct backup_reader *reader);

static inline void backup_reader_rewind(struct backup_reader *reader)
{
	reader->position = backup_first_position(&reader->header);
}

/* Reads `record`, without its data. The last one is BACKUP_END. */
int backup_reader_next(struct backup_reader *reader, struct error *error);

/*
 * For a record of any type: verifies its data and leaves that in `data`, which has room for
 * BACKUP_MAX_DATA. It also verifies that an image has only zeros since the record before.
 */
int backup_reader_verify(struct backup_reader *reader, uint8_t *data, struct error *error);
