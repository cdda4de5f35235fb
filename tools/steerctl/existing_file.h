/* SPDX-License-Identifier: BSD-3-Clause */
/* The file that `steerctl save` is about to replace. */
#pragma once

#include "nvme/support/error.h"
#include "nvme/support/json.h"

#include <limits.h>

struct existing_file {
	const char *name;    /* as the user gave it */
	char path[PATH_MAX]; /* with links resolved; "" if it is missing or empty */
	char *text;
	size_t length;
	json_object *document; /* NULL unless it reads as a configuration */
	char backup[PATH_MAX + 16];
};

/* Fails for a file that is in use or unreadable. Free it even then. */
int existing_file_read(struct existing_file *old, const char *name, struct error *error);
void existing_file_free(struct existing_file *old);

/* Fails if it names a subsystem, host, device or address that `config` does not. */
int existing_file_check_covered(const struct existing_file *old, json_object *config,
				struct error *error);

/* Makes a hard link to the file, FILE.~N~, with the lowest N that is free. */
int existing_file_keep(struct existing_file *old, struct error *error);
