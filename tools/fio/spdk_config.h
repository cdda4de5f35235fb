/* SPDX-License-Identifier: BSD-3-Clause */
/* The controllers that SPDK's JSON configuration attaches, and the names of their namespaces. */
#pragma once

#include "tools/fio/session.h"

struct spdk_config;

/* A file is read once and kept, since it may be a pipe. Any thread may call these. */
const struct spdk_config *spdk_config_get(const char *path, struct error *error);

/* Adds what the file says of a bdev such as Nvme0n1 to `name`, which holds the job's settings. */
int spdk_config_find(const struct spdk_config *config, const char *bdev, struct disk_name *name,
		     struct error *error);

/*
 * The same for each controller in turn, from a `*position` of 0. Returns 1, or 0 after the last. It
 * fails if the file has other bdevs too.
 */
int spdk_config_next(const struct spdk_config *config, size_t *position, struct disk_name *name,
		     struct error *error);
