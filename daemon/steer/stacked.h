/* SPDX-License-Identifier: BSD-3-Clause */
/* What a bond or a bridge has to say about a flow, besides the NIC on which it is sent. */
#pragma once

#include "daemon/steer/lift_plan.h"

/* Each returns NULL or a static string. */

/* For a route whose NIC has no program: why, if it is beneath a bond or a bridge. */
const char *stacked_explain_missing_nic(const struct route *route);

/* Why a flow that arrives on one interface cannot be lifted to send on the other. */
const char *stacked_find_obstacle(const struct flow *flow, const struct route *route,
				  const struct xdp_interface *arrival,
				  const struct xdp_interface *outbound);

/* Why a lifted flow must leave its NIC. It asks the kernel nothing, so many flows leave quickly. */
const char *stacked_find_failover(const struct flow *flow);
