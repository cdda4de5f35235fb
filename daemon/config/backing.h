/* SPDX-License-Identifier: BSD-3-Clause */
/* What can be told about a file or block device without opening it. */
#pragma once

#include "nvme/support/error.h"

#include <limits.h>

struct backing {
	char identity[48]; /* equal for two paths to the same thing */
	uint64_t size;
	uint32_t block_size;	   /* that nvmfxd would choose */
	uint32_t linux_block_size; /* that Linux's target would choose */
};

int backing_examine(const char *path, struct backing *backing, struct error *error);

/* Puts the working directory before a relative path. Links are kept, as they outlast names. */
int backing_absolute_path(const char *path, char absolute[PATH_MAX], struct error *error);

/*
 * The absolute path for one in the file at `config_path`. A relative one may start at that file's
 * folder or at the working directory, and is refused if those lead to different things.
 */
int backing_locate(const char *path, const char *config_path, char absolute[PATH_MAX],
		   struct error *error);
