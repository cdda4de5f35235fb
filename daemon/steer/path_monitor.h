/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeps each flow on the right path. The engine sends by a route that was looked up once, so when
 * the kernel's would now be another, or its rules for packets change, the flow is handed back. It
 * is lifted again when it can be.
 */
#pragma once

#include "daemon/steer/flows.h"

struct path_monitor {
	struct flows *flows;
	struct nl_sock *changes; /* of links, addresses, routes, rules and neighbours */
	struct loop_watch watch;
	struct loop_timer review;
	uint64_t last_review_at, next_review_allowed;
	bool links_changed, rules_changed; /* since the last review */
	uint64_t xdp_errors_seen;	   /* that XDP has counted */
	unsigned ticks, lifted_count;
};

/* Does nothing without the fast path. */
int path_monitor_start(struct path_monitor *monitor, struct flows *flows, struct error *error);
void path_monitor_stop(struct path_monitor *monitor);
void path_monitor_tick(struct path_monitor *monitor, uint64_t now);
