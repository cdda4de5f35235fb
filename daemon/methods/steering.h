/* SPDX-License-Identifier: BSD-3-Clause */
/* The part of nvmfx_get_status that steering knows. */
#pragma once

#include "daemon/rpc/call.h"

json_object *rpc_describe_flows(struct server *server);
