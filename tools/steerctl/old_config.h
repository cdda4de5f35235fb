/* SPDX-License-Identifier: BSD-3-Clause */
/* The file that `steerctl save` is about to replace. */
#pragma once

#include "nvme/support/error.h"
#include "nvme/support/json.h"

#include <limits.h>

struct old_config {
	const char *name;    /* as the user gave it */
	char path[PATH_MAX]; /* with links resolved; empty if there is nothing to lose */
	char *text;
	size_t length;
	json_object *document; /* NULL unless it reads as a configuration */
	char backup[PATH_MAX + 16];
};

/* Fails for a file that is in use or unreadable. Free it even then. */
int old_config_read(struct old_config *old, const char *name, struct error *error);
void old_config_free(struct old_config *old);

/* Fails if it names a subsystem, host, device or address that `config` does not. */
int old_config_check_covered(const struct old_config *old, json_object *config,
			     struct error *error);

/* Gives the file a second name, FILE.~N~, with the lowest N that is free. */
int old_config_keep(struct old_config *old, struct error *error);
