/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Writes an export. Its files have PARTIAL_SUFFIX until they are whole and durable. No data is
 * synced before that: an export that goes on verifies what it finds, and keeps the sound part.
 */
#pragma once

#include "daemon/backup/format.h"

#include <limits.h>

struct backup_output {
	char path[PATH_MAX], partial[PATH_MAX];
	int fd;	      /* of the partial file, which it locks; or -1 */
	int claim_fd; /* of the file that it will replace, or -1 */
};

struct backup_writer {
	struct backup_output named;    /* the image or the difference */
	struct backup_output manifest; /* has no partial file for a difference */
	struct backup_header header;
	struct backup_position position;
	bool overwrites;
};

/*
 * Of `header` it needs the kind, the block size and the snapshots. `data_size` is the most that
 * will be written. Go on from `position.in_volume`. Close it after a failure too.
 */
int backup_writer_open(struct backup_writer *writer, const char *path,
		       const struct backup_header *header, uint64_t data_size, bool overwrites,
		       struct error *error);
void backup_writer_close(struct backup_writer *writer);

/* In ascending order. `data` is NULL for zeros. */
int backup_writer_add(struct backup_writer *writer, uint64_t offset, uint64_t size,
		      const uint8_t *data, struct error *error);

/* Makes the files durable, and gives them their names. */
int backup_writer_finish(struct backup_writer *writer, struct error *error);

/* Removes the partial files of an export to `path`, unless a writer has them. */
void backup_remove_partial(const char *path);
