/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/stalls.h"

#include "daemon/steer/lift_plan.h"
#include "nvme/support/log.h"

/* A host sends again after 0.2, 0.6 and 1.4 s. */
#define FRUITLESS_TICKS 2
#define MIN_STALL (2 * SECOND)

#define SOCKET_CURES_WITHIN (3 * SECOND)
#define FORGIVEN_AFTER_COMMANDS 10000
#define FORGIVEN_AFTER (600 * SECOND)
#define MIN_STALLED_FLOWS 2

static const char stays[] = "it stalled twice on the fast path";

bool stalls_forbid_lifting(const struct flow *flow)
{
	const struct flow_stalls *stalls = &flow->stalls;

	return stalls->failed_port && stalls->failed_port->generation == stalls->failed_generation;
}

static struct xdp_port *outbound_port(const struct flow *flow)
{
	return fast_path_find(flow->flows->fast_path, flow->route.ifindex);
}

static bool have_most_flows_stalled(const struct flows *flows, const struct xdp_port *port)
{
	unsigned stalled = 0, sound = 0;

	list_for_each(struct flow, flow, &flows->all, in_flows) {
		if (!flow_is_live_io(flow))
			continue;
		if (stalls_forbid_lifting(flow))
			stalled += flow->stalls.failed_port == port;
		else if (flow_is_lifted(flow) && !flow->stalls.has_stalled)
			sound += outbound_port(flow) == port;
	}
	return stalled >= MIN_STALLED_FLOWS && stalled > sound;
}

/* Returns whether the flow is to stay on its socket. */
static bool note_stall(struct flow *flow, struct xdp_port *port, const char *evidence)
{
	struct flow_stalls *stalls = &flow->stalls;
	bool is_second = stalls->has_stalled;

	if (!port || !xdp_port_is_in_service(port))
		return false;
	stalls->has_stalled = true;
	stalls->excused_at = flow->flows->control->loop.now + SOCKET_CURES_WITHIN;
	flow->lift_backoff = 0;
	if (!is_second)
		return false;
	stalls->failed_port = port;
	stalls->failed_generation = port->generation;
	log_warning(
		"%s: the connection stays on a kernel socket: it stalled twice on the fast path "
		"of %s, where %s",
		flow->peer, port->interface.name, evidence);
	if (have_most_flows_stalled(flow->flows, port))
		fast_path_distrust(port, "most flows stalled");
	return true;
}

/* Whether packets keep reaching XDP, and none of them is news to the engine. */
static bool receives_in_vain(struct flow *flow, uint64_t now, bool may_ask_xdp)
{
	struct flow_stalls *stalls = &flow->stalls;
	uint64_t useful = counter_read(&flow_tcp_connection(flow)->stream.useful_segments);
	struct flow_entry entry;

	if (useful != stalls->useful_segments) {
		stalls->useful_segments = useful;
		stalls->quiet_since = stalls->fruitless_ticks = 0;
		return false;
	}
	if ((!may_ask_xdp && !stalls->fruitless_ticks) ||
	    !xdp_program_read_flow(&flow->flows->fast_path->setting.program, &flow->key, &entry))
		return false;
	if (!stalls->quiet_since)
		stalls->quiet_since = now;
	else if (entry.packets > stalls->packets && !stalls->fruitless_ticks++)
		stalls->quiet_since = now - LOAD_TICK;
	stalls->packets = entry.packets;
	return stalls->fruitless_ticks >= FRUITLESS_TICKS && now - stalls->quiet_since >= MIN_STALL;
}

static const char *check_lifted(struct flow *flow, uint64_t now, bool may_ask_xdp)
{
	struct flow_stalls *stalls = &flow->stalls;
	uint64_t commands = counter_read(flow->commands);

	stalls->excused_at = NEVER;
	stalls->failed_port = NULL;
	if (commands - stalls->commands_at_lift >= FORGIVEN_AFTER_COMMANDS ||
	    now - stalls->lifted_at >= FORGIVEN_AFTER)
		stalls->has_stalled = false;

	unsigned earlier = stalls->fruitless_ticks;

	if (!receives_in_vain(flow, now, may_ask_xdp)) {
		/* A worker that is held up is no fault of the path: wait for it to answer an order.
		 */
		if (stalls->fruitless_ticks > earlier)
			flow_move(flow, &(struct flow_move){.path = KEEP_PATH});
		return NULL;
	}
	stalls->quiet_since = stalls->fruitless_ticks = 0;
	/* The host has backed off, and the socket must be there when it next tries. */
	flow->commands_before_lift = commands + 1;
	return note_stall(flow, flow_arrival(flow).port, "the host kept sending in vain")
		       ? stays
		       : "its packets arrive, and it makes no progress";
}

static const char *check_on_socket(struct flow *flow, uint64_t now)
{
	struct flow_stalls *stalls = &flow->stalls;
	unsigned timeouts = flow_tcp_connection(flow)->stream.hand_backs_for_timeouts;
	bool has_timed_out = timeouts != stalls->timeouts_seen;

	stalls->timeouts_seen = timeouts;
	stalls->quiet_since = stalls->fruitless_ticks = 0;
	stalls->lifted_at = now;
	stalls->commands_at_lift = counter_read(flow->commands);
	/* The worker may have handed it back for the very stall that was noted here. */
	if (has_timed_out && stalls->excused_at == NEVER) {
		flow->next_lift_at = now + LOAD_TICK;
		if (note_stall(flow, outbound_port(flow), "our packets did not reach the host"))
			return stays;
	}
	if (stalls_forbid_lifting(flow))
		return NULL;
	if (now >= stalls->excused_at || stalls->failed_port)
		stalls->has_stalled = false;
	stalls->failed_port = NULL;
	return NULL;
}

const char *stalls_check(struct flow *flow, uint64_t now, bool may_ask_xdp)
{
	return flow_is_lifted(flow) ? check_lifted(flow, now, may_ask_xdp)
				    : check_on_socket(flow, now);
}
