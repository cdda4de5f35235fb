/* SPDX-License-Identifier: BSD-3-Clause */
/* Replaces a file so that a crash, or a full disk, leaves the old one or the new one whole. */
#pragma once

#include "nvme/support/error.h"

/*
 * A symbolic link stays, and what it leads to is replaced or made. An existing file's mode and
 * owner are kept. What is not a regular file, or may not be written, is refused. Temporary files
 * that killed writers left in the folder are removed.
 */
int atomic_file_write(const char *path, const char *bytes, size_t length, struct error *error);
