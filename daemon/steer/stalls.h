/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Detects a lifted flow that makes no progress, and whether the fast path is the cause. A network
 * outage looks the same at first, so a flow that recovers on a socket is lifted once more. If it
 * stalls again, it stays on the socket. If that happens to most flows of an interface, the
 * interface falls back to a safer mode.
 */
#pragma once

#include "nvmfx/util.h"

#define STALLED_TWICE "it stalled twice on the fast path"

struct flow;
struct xdp_interface;

struct flow_stalls {
	/* Since the engine last took a useful segment. */
	uint64_t useful_segments, packets, quiet_since;
	unsigned stalled_ticks;

	unsigned timeouts_seen;
	bool has_stalled;
	uint64_t recovery_deadline; /* a stall that lasts beyond it is the network's fault */
	uint64_t lifted_at, commands_at_lift;

	/* The flow is not lifted until this interface is reopened. */
	const struct xdp_interface *failed_interface;
	unsigned failed_generation;
};

/*
 * Call it at each tick for each TCP I/O flow without a control operation under way. Returns NULL,
 * or why to hand the flow back. `may_read_map` spreads the cost of idle flows over several ticks.
 */
const char *stalls_check(struct flow *flow, uint64_t now, bool may_read_map);

bool stalls_forbid_lifting(const struct flow *flow);
