/* SPDX-License-Identifier: BSD-3-Clause */
/* The mirrors as `status`, the verbs and the metrics show them. */
#pragma once

#include "daemon/rpc/call.h"

/* An array, with the pending ones. docs/reference/rpc.md has the members. */
json_object *mirror_summaries(struct rpc_service *service);
