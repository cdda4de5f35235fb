/* SPDX-License-Identifier: BSD-3-Clause */
/* Stores and volumes for people, in nvmfx_get_status and nvmfx_get_exports. Sizes are in bytes. */
#pragma once

#include "daemon/rpc/call.h"

/* An array, with the stores that are not open too. Each names its device as `bdev`. */
json_object *volume_report_stores(const struct rpc_service *service);

/* An array, with the volumes that are pending too. */
json_object *volume_report_volumes(const struct rpc_service *service);
