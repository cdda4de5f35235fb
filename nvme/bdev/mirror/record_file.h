/* SPDX-License-Identifier: BSD-3-Clause */
/* A mirror's record in a file. A thread of its own writes it, so that no worker waits for a sync.
 */
#pragma once

#include "nvme/bdev/mirror/record.h"
#include "nvme/support/mailbox_thread.h"

#define RECORD_FILE_SIZE (AREA_PARTS * RECORD_SIZE)

struct record_file {
	int fd;
	char *path;
	struct mailbox_thread thread;

	/* One write at a time. The writer sets these. */
	const struct mirror_record *record;
	unsigned copy;
	bool is_dispensable; /* if the write fails, the file is removed so that it cannot mislead */
	struct mailbox *reply_to;
	void (*done)(void *context);
	void *context;

	int result; /* 0, or a negative errno */
	bool is_removed;
	struct message message;
};

/*
 * These block. `area` has RECORD_FILE_SIZE bytes. Reading fails with -ENOENT if there is no file,
 * and with -ESTALE if it is a copy, as from a backup.
 */
int record_file_read(const char *path, void *area, struct error *error);
int record_file_replace(const char *path, const void *area, struct error *error);

/* Takes `fd`, or opens the file if that is negative. */
struct record_file *record_file_open(const char *path, int fd, struct error *error);
void record_file_close(struct record_file *file); /* takes NULL */

/* Writes and syncs, and then runs `done` from `reply_to`. */
void record_file_start_write(struct record_file *file);
