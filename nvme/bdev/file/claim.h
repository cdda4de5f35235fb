/* SPDX-License-Identifier: BSD-3-Clause */
/* Opens a file or block device so that nobody uses it at the same time by mistake. */
#pragma once

#include "nvme/bdev/core/kind.h"

#include <sys/stat.h>

/*
 * Returns a descriptor, which holds the claim, or a negative errno. A shared claim admits only
 * other shared ones, and any other admits none. It may block.
 */
int file_claim(const struct bdev_options *options, struct stat *status, struct error *error);
