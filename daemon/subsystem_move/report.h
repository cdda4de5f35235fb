/* SPDX-License-Identifier: BSD-3-Clause */
/* Subsystems' moves, for `status` and the metrics. */
#pragma once

#include "daemon/rpc/call.h"

/* An array of {"nqn", "phase"}, and for one that is being copied "in_step" and any "cause". */
json_object *subsystem_moves_report(struct rpc_service *service);

/* `service` may be NULL. */
unsigned subsystem_moves_count_given_up(const struct rpc_service *service);
