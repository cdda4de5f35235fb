/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/stalls.h"

#include "daemon/steer/lift_plan.h"
#include "nvme/support/log.h"

/* A host retransmits after 0.2, 0.6 and 1.4 s. */
#define MIN_STALLED_TICKS 2
#define MIN_STALL (2 * SECOND)

#define SOCKET_RECOVERY_TIME (3 * SECOND)
#define STALL_MEMORY_COMMANDS 10000
#define STALL_MEMORY_TIME (600 * SECOND)
#define MIN_STALLED_FLOWS 2

static const char stalled_twice[] = STALLED_TWICE;

bool stalls_forbid_lifting(const struct flow *flow)
{
	const struct flow_stalls *stalls = &flow->stalls;

	return stalls->failed_interface &&
	       stalls->failed_interface->generation == stalls->failed_generation;
}

static struct xdp_interface *outbound_interface(const struct flow *flow)
{
	return fast_path_find(flow->flows->fast_path, flow->route.ifindex);
}

static bool have_most_flows_stalled(const struct flows *flows,
				    const struct xdp_interface *interface)
{
	unsigned stalled = 0, healthy = 0;

	list_for_each(struct flow, flow, &flows->all, in_flows) {
		if (!flow_is_live_io(flow))
			continue;
		if (stalls_forbid_lifting(flow))
			stalled += flow->stalls.failed_interface == interface;
		else if (flow_is_lifted(flow) && !flow->stalls.has_stalled)
			healthy += outbound_interface(flow) == interface;
	}
	return stalled >= MIN_STALLED_FLOWS && stalled > healthy;
}

/* Returns whether the flow is to stay on its socket. */
static bool note_stall(struct flow *flow, struct xdp_interface *interface, const char *cause)
{
	struct flow_stalls *stalls = &flow->stalls;
	bool is_second = stalls->has_stalled;

	if (!interface || !xdp_interface_is_in_service(interface))
		return false;
	stalls->has_stalled = true;
	stalls->recovery_deadline = flow->flows->control->loop.now + SOCKET_RECOVERY_TIME;
	flow->lift_backoff = 0;
	if (!is_second)
		return false;
	stalls->failed_interface = interface;
	stalls->failed_generation = interface->generation;
	log_warning(
		"%s: the connection stays on a kernel socket: it stalled twice on the fast path "
		"of %s, where %s",
		flow->peer, interface->attachment.name, cause);
	if (have_most_flows_stalled(flow->flows, interface))
		fast_path_fall_back(interface, "most flows stalled");
	return true;
}

/* Whether packets keep reaching XDP while the engine gets no useful segment. */
static bool receives_without_progress(struct flow *flow, uint64_t now, bool may_read_map)
{
	struct flow_stalls *stalls = &flow->stalls;
	uint64_t useful = counter_read(&flow_tcp_connection(flow)->stream.useful_segments);
	struct flow_entry entry;

	if (useful != stalls->useful_segments) {
		stalls->useful_segments = useful;
		stalls->quiet_since = stalls->stalled_ticks = 0;
		return false;
	}
	if ((!may_read_map && !stalls->stalled_ticks) ||
	    !xdp_program_read_flow(&flow->flows->fast_path->shared.program, &flow->key, &entry))
		return false;
	if (!stalls->quiet_since)
		stalls->quiet_since = now;
	else if (entry.packets > stalls->packets && !stalls->stalled_ticks++)
		stalls->quiet_since = now - LOAD_TICK;
	stalls->packets = entry.packets;
	return stalls->stalled_ticks >= MIN_STALLED_TICKS && now - stalls->quiet_since >= MIN_STALL;
}

static const char *check_lifted(struct flow *flow, uint64_t now, bool may_read_map)
{
	struct flow_stalls *stalls = &flow->stalls;
	uint64_t commands = counter_read(flow->commands);

	stalls->recovery_deadline = NEVER;
	stalls->failed_interface = NULL;
	if (commands - stalls->commands_at_lift >= STALL_MEMORY_COMMANDS ||
	    now - stalls->lifted_at >= STALL_MEMORY_TIME)
		stalls->has_stalled = false;

	unsigned earlier = stalls->stalled_ticks;

	if (!receives_without_progress(flow, now, may_read_map)) {
		/*
		 * A blocked worker is no fault of the path. This empty move pauses the checks until
		 * the worker answers.
		 */
		if (stalls->stalled_ticks > earlier)
			flow_move(flow, &(struct flow_move){.path = KEEP_PATH});
		return NULL;
	}
	stalls->quiet_since = stalls->stalled_ticks = 0;
	/* The host has backed off, so keep the socket until its next command has arrived. */
	flow->commands_before_lift = commands + 1;
	return note_stall(flow, flow_arrival(flow).interface, "the host kept sending in vain")
		       ? stalled_twice
		       : "its packets arrive, and it makes no progress";
}

static const char *check_on_socket(struct flow *flow, uint64_t now)
{
	struct flow_stalls *stalls = &flow->stalls;
	unsigned timeouts = flow_tcp_connection(flow)->stream.hand_backs_for_timeouts;
	bool has_timed_out = timeouts != stalls->timeouts_seen;

	stalls->timeouts_seen = timeouts;
	stalls->quiet_since = stalls->stalled_ticks = 0;
	stalls->lifted_at = now;
	stalls->commands_at_lift = counter_read(flow->commands);
	/* The worker may have handed it back for the very stall that was noted here. */
	if (has_timed_out && stalls->recovery_deadline == NEVER) {
		flow->next_lift_at = now + LOAD_TICK;
		if (note_stall(flow, outbound_interface(flow),
			       "our packets did not reach the host"))
			return stalled_twice;
	}
	if (stalls_forbid_lifting(flow))
		return NULL;
	/* A flow that chose its socket after it was lifted again has no deadline left to pass. */
	if (now >= stalls->recovery_deadline || stalls->failed_interface ||
	    (flow->choice.prefers_socket && stalls->recovery_deadline == NEVER))
		stalls->has_stalled = false;
	stalls->failed_interface = NULL;
	return NULL;
}

const char *stalls_check(struct flow *flow, uint64_t now, bool may_read_map)
{
	return flow_is_lifted(flow) ? check_lifted(flow, now, may_read_map)
				    : check_on_socket(flow, now);
}
