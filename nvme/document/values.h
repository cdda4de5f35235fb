/* SPDX-License-Identifier: BSD-3-Clause */
/* Values as people spell them: "4096" for 4096, 4420 for "4420", and "0", 0 or "no" for false. */
#pragma once

#include "nvme/support/rpc_params.h"

/*
 * Rewrites the members of `object` to the types that `table` wants. What has no one plain meaning
 * is left as it is, for rpc_params_decode() to refuse.
 */
void values_normalize(const struct rpc_param *table, json_object *object);
