/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Notices a lifted flow that makes no progress, whatever the cause, and decides whose fault it is.
 * An outage of the network looks the same at first, so a flow that a socket cures is lifted once
 * more. If it stalls again, it stays on the socket. If that happens to most flows of an interface,
 * the interface falls to a safer mode.
 */
#pragma once

#include "nvmfx/util.h"

struct flow;
struct xdp_interface;

struct flow_stalls {
	/* Since the engine last took a useful segment. */
	uint64_t useful_segments, packets, quiet_since;
	unsigned stalled_ticks;

	unsigned timeouts_seen;
	bool has_stalled;
	uint64_t
		recovery_deadline; /* if the socket is no better by then, the network is at fault */
	uint64_t lifted_at, commands_at_lift;

	/* Until this port is set up anew, the flow is not lifted. */
	const struct xdp_interface *failed_interface;
	unsigned failed_generation;
};

/*
 * For each TCP I/O flow that has no order under way, at each tick. Returns NULL, or why to hand it
 * back. `may_read_map` spreads the cost of idle flows over several ticks.
 */
const char *stalls_check(struct flow *flow, uint64_t now, bool may_read_map);

bool stalls_forbid_lifting(const struct flow *flow);
