/* SPDX-License-Identifier: BSD-3-Clause */
/* The file that a capture goes to: a new one that only its owner can read, or standard output. */
#pragma once

#include "nvme/support/error.h"

struct capture_file {
	const char *name; /* for messages */
	int fd;
	uint64_t size;
};

bool capture_file_is_stdout(const char *path);

/* Fails where capture_file_create() is sure to, and changes nothing. */
int capture_file_check(const char *path, bool may_replace, struct error *error);
int capture_file_create(struct capture_file *file, const char *path, bool may_replace,
			struct error *error);

/* After a failure, a file ends where it did before, so that it can still be read. */
int capture_file_append(struct capture_file *file, const void *bytes, size_t length,
			struct error *error);
int capture_file_close(struct capture_file *file, struct error *error);
