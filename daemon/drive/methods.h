/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods that service local drives. Each table ends the file that has its methods. */
#pragma once

#include "daemon/rpc/call.h"

/* Refuses a namespace of a drive that is being sanitized. Any other device passes. */
int rpc_check_is_not_sanitizing(const struct bdev *bdev, struct error *error);

extern const struct rpc_method rpc_drive_erase_methods[];
extern const struct rpc_method rpc_drive_firmware_methods[];
extern const struct rpc_method rpc_drive_query_methods[];
extern const struct rpc_method rpc_drive_raw_methods[];
