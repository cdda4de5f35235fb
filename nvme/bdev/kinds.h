/* SPDX-License-Identifier: BSD-3-Clause */
/* Every kind of block device that the daemon can create, and the ways to find one. */
#pragma once

#include "nvme/bdev/core/kind.h"

#define BDEV_MAX_KINDS 32
#define BDEV_KINDS_TEXT_SIZE 400

/* Ends with NULL. */
extern const struct bdev_kind *const bdev_kinds[];

/* The kind that has this method, or NULL. `params` decide between kinds that share it. */
const struct bdev_kind *bdev_kind_of_method(const char *method, const json_object *params);

/* The same, but NULL unless it is the kind's create method. */
const struct bdev_kind *bdev_kind_created_by(const char *method, const json_object *params);

/* The first kind whose `source_param` is among these parameters, or NULL. */
const struct bdev_kind *bdev_kind_of_source(const json_object *params);

/* The kind with the longest `ns_prefix` that `spec` starts with. A path's prefix is empty. */
const struct bdev_kind *bdev_kind_of_ns(const char *spec);

/* For messages: "malloc, null and aio", and "ram:SIZE, null:SIZE". Both return `text`. */
const char *bdev_kinds_list_names(char text[BDEV_KINDS_TEXT_SIZE]);
const char *bdev_kinds_list_prefixes(char text[BDEV_KINDS_TEXT_SIZE]);
