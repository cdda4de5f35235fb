/* SPDX-License-Identifier: BSD-3-Clause */
/* Whether, and by which route, a flow can run on the fast path. */
#pragma once

#include "daemon/steer/tcp_flow.h"

#define NO_FAST_PATH "the daemon runs without --iface"

struct arrival {
	struct xdp_interface
		*interface; /* NULL if XDP has not seen the flow, or is not there now */
	unsigned queue;
};

/* Where the flow's last packet came in. */
struct arrival flow_arrival(const struct flow *flow);

struct lift_plan {
	const struct xdp_attachment *outbound;
	struct route route;
	unsigned arrival_ifindex;
};

/* Returns NULL, or why the flow cannot be lifted: a static string. */
const char *lift_plan_make(const struct flow *flow, struct lift_plan *plan);
