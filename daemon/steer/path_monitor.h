/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeps each flow on the right path. The engine sends by a route that was looked up once, and
 * bypasses the firewall. So when the kernel reports a change of either, a review checks every
 * lifted flow, and hands back those that are affected. A tick checks for stalls, and tries to lift
 * flows again, with a backoff.
 */
#pragma once

#include "daemon/steer/flows.h"

struct path_monitor {
	struct flows *flows;
	struct nl_sock *changes; /* of links, addresses, routes, rules and neighbours */
	struct loop_watch watch;
	struct loop_timer review, next_slice;
	uint64_t last_review_at, next_review_allowed;
	bool links_changed, rules_changed; /* since the last review */
	bool rules_have_ever_changed;
	bool is_urgent;		   /* more than neighbours has changed since then */
	uint64_t xdp_errors_seen;  /* the sum of XDP's error counters at the last tick */
	uint64_t xdp_packets_seen; /* the same for the packets of lifted flows */
	unsigned ticks, ticks_without_packets, lifted_count;
	uint64_t events_seen; /* see count_events() */
	unsigned calm_ticks;  /* in a row, without an event, a review or a flow in mid-change */
};

/* Does nothing without the fast path. */
int path_monitor_start(struct path_monitor *monitor, struct flows *flows, struct error *error);
void path_monitor_stop(struct path_monitor *monitor);
void path_monitor_tick(struct path_monitor *monitor, uint64_t now);
