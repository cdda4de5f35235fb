/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads the text of a configuration file, which is UTF-8 with or without a byte order mark. */
#pragma once

#include "nvme/support/error.h"

#define CONFIG_MAX_SIZE (64 * MIB)

/*
 * Returns the text with LF line ends, a NUL after it, and no byte order mark; or NULL.
 * The caller frees it. A pipe works too. The error does not name the file; it is -ENOEXEC for
 * one in SPDK's INI format.
 */
char *config_text_read(const char *path, size_t *length, struct error *error);
