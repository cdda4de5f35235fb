/* SPDX-License-Identifier: BSD-3-Clause */
/* A configuration file's text, whichever way an editor or a shell encoded it. */
#pragma once

#include "nvme/support/error.h"

#define CONFIG_MAX_SIZE (64 * MIB)

/*
 * Returns the file as UTF-8 with LF line ends, a NUL after it, and no byte order mark; or NULL.
 * The caller frees it. A pipe works too. The error does not name the file.
 */
char *config_text_read(const char *path, size_t *length, struct error *error);
