/* SPDX-License-Identifier: BSD-3-Clause */
/* The operations of the volumes' kind that are about text. */
#pragma once

#include "nvme/bdev/core/kind.h"

void volume_report(const struct bdev *bdev, json_object *entry, json_object *driver_specific);

/* No method creates a volume from the parameters, so this gives only the `name` that finds it. */
int volume_parse_ns(const char *text, bool is_read_only, json_object *params, struct error *error);
