/* SPDX-License-Identifier: BSD-3-Clause */
/* One-line files and links, as in /sys and /proc. Each call returns 0 or a negative errno. */
#pragma once

#include "nvmfx/util.h"

/* Reads the first line, without its newline and cut to fit. On failure `text` is empty. */
int sysfs_read(char *text, size_t size, const char *path_format, ...) PRINTF_LIKE(3);

int sysfs_write(const char *text, const char *path_format, ...) PRINTF_LIKE(2);

/* Reads the last component of a link's target. On failure `name` is empty. */
int sysfs_link_name(char *name, size_t size, const char *path_format, ...) PRINTF_LIKE(3);
