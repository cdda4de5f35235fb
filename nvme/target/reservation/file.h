/* SPDX-License-Identifier: BSD-3-Clause */
/* Reservations as JSON, and the ptpl_file: see docs/guides/reservations.md. File calls block. */
#pragma once

#include "nvme/support/json.h"
#include "nvme/target/reservation/table.h"

#include <limits.h>

#define RESERVATION_FILE_VERSION 2

struct reservation_file {
	char path[PATH_MAX]; /* absolute */

	/* Set by reading. */
	char real_path[PATH_MAX]; /* without links, to tell whether two paths are one file */
	bool is_writable;
	bool is_from_spdk;
	uuid_t owner; /* the namespace, or for SPDK the bdev; zero if the file is empty or absent */
	struct reservation_table table;
};

/* The whole table, whether it persists or not. Decoding fills in a `file` that is all zeros. */
json_object *reservation_table_encode(const struct reservation_table *table, const uuid_t owner);
int reservation_decode(const json_object *document, struct reservation_file *file,
		       struct error *error);

/* Changes nothing on disk. A file that is absent or empty holds no registrants. */
int reservation_file_read(struct reservation_file *file, struct error *error);

/* Replaces `before` by `after`, atomically and durably. After a failure the file holds `before`. */
int reservation_file_write(const char *path, const uuid_t owner,
			   const struct reservation_table *before,
			   const struct reservation_table *after, struct error *error);
