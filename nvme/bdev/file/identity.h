/* SPDX-License-Identifier: BSD-3-Clause */
/* What tells one file or block device from another, from one start to the next. */
#pragma once

#include "nvme/bdev/core/bdev.h"

#include <sys/stat.h>

/* The UUID of a path that has been given none. It must never change for the same input. */
int file_derive_uuid(uint8_t uuid[16], const char *path, const struct stat *status,
		     struct error *error);

/* Sets the `storage_id` of a device that is open as `fd`. */
void file_identify(struct bdev *bdev, int fd, const struct stat *status);
