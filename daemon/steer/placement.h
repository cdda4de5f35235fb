/* SPDX-License-Identifier: BSD-3-Clause */
/* Decides where an I/O queue runs. */
#pragma once

#include "daemon/steer/flows.h"

/* The worker with the fewest queues. */
struct worker *placement_choose_worker(const struct flow *flow);

/* Fills in the order's interface and route. Returns NULL, or why the flow cannot be lifted. */
const char *placement_plan_lift(const struct flow *flow, struct tcp_order *order);
