/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/path_monitor.h"

#include "daemon/net/netlink.h"
#include "daemon/steer/lift_plan.h"
#include "daemon/steer/stacked.h"
#include "daemon/steer/wanted_path.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <string.h>

#define REVIEW_DELAY (2 * MILLISECOND) /* one change comes as a burst of messages */

/* However often neighbours change, reviews take no more than this share of a core. */
#define REVIEW_DUTY_DIVISOR 100
#define MAX_REVIEW_SPACING (5 * SECOND)
#define URGENT_REVIEW_SPACING (400 * MILLISECOND) /* for what may cut a host off */

/*
 * Neighbours change state all the time, and the control thread may be on a worker's core. So a
 * review that is not urgent goes in slices, and the worker does not lose a whole scheduler tick.
 */
#define REVIEW_SLICE (500 * MICROSECOND)
#define REVIEW_SLICE_PAUSE (2 * MILLISECOND)

#define HAND_BACK_SPACING SECOND /* while no socket can be made */

#define IDLE_FLOWS_PER_TICK 256 /* whose BPF map entries are read */

/* While nothing happens, only backoffs and conntrack's entries run out, and they can wait. */
#define CALM_TICKS_PER_LOOK 8

#define INPUT_WAIT_MEMORY SECOND /* longer than a host takes to resend what was dropped */

#define MIN_LIFT_BACKOFF LOAD_TICK
#define MAX_LIFT_BACKOFF (32 * SECOND)

/* A flow with a control operation under way is checked once that has ended. */
static bool is_tcp_io_without_op(const struct flow *flow)
{
	return flow_is_live_io(flow) && flow_is_tcp(flow) && flow->control_op == FLOW_OP_NONE;
}

static void hand_back(struct flow *flow, const char *reason)
{
	if (!atomic_exchange(&flow_tcp_connection(flow)->stream.must_leave_engine, true))
		log_info("%s: handing the connection back to the kernel: %s", flow->peer, reason);
	flow->hand_back_reason = reason;
	flow->hand_back_at = flow->flows->control->loop.now;
	flow->next_lift_at =
		MAX(flow->next_lift_at, flow->flows->control->loop.now + MIN_LIFT_BACKOFF);
	flow->was_idle = false;
	flow_move(flow,
		  &(struct flow_move){.path = TO_SOCKET, .reason = reason, .is_automatic = true});
}

/* Returns NULL, or why a lifted flow cannot go on as it is. */
static const char *find_route_change(const struct flow *flow)
{
	struct lift_plan plan;
	const struct route *old = &flow->route, *new = &plan.route;
	const char *obstacle = stacked_find_failover(flow) ?: lift_plan_make(flow, &plan);

	if (obstacle)
		return obstacle;
	/* The switch may now choose another member too, where the flow has no queue yet. */
	if (new->bond_senders != old->bond_senders)
		return "the members of its bond changed";
	if (new->mtu != old->mtu)
		return "the MTU changed";
	if (memcmp(new->frame.next_hop_mac, old->frame.next_hop_mac,
		   sizeof(new->frame.next_hop_mac)) != 0)
		return "the next hop's link address changed";
	return route_equals(new, old) ? NULL : "the route changed";
}

/* Returns NULL, or what XDP has seen go wrong for a lifted flow. */
static const char *find_xdp_error(const struct flow *flow)
{
	const struct xdp_program *program = &flow->flows->fast_path->shared.program;
	struct flow_entry entry;

	if (!xdp_program_read_flow(program, &flow->key, &entry))
		return NULL;
	if (entry.bypassed) {
		/* XDP must see it afresh before it is lifted again. */
		xdp_program_watch(program, &flow->key);
		return "its packets come by another interface, or past XDP";
	}
	if (entry.too_big)
		return "a router reported a smaller path MTU";
	return entry.undeliverable
		       ? "its packets arrive in fragments, or on a queue that has no AF_XDP socket"
		       : NULL;
}

static void request_review(struct path_monitor *monitor, bool is_urgent)
{
	struct loop *loop = &monitor->flows->control->loop;
	uint64_t allowed = monitor->next_review_allowed;

	monitor->is_urgent |= is_urgent;
	if (is_urgent)
		allowed = MIN(allowed, monitor->last_review_at + URGENT_REVIEW_SPACING);
	loop_timer_set(loop, &monitor->review,
		       MIN(monitor->review.deadline, MAX(loop->now + REVIEW_DELAY, allowed)));
}

static void review_flow(struct flow *flow)
{
	flow->needs_review = false;
	if (!flow_is_lifted(flow)) {
		/* What kept it on its socket may have gone. */
		if (flow->has_no_lift_plan)
			flow->next_lift_at = MIN(flow->next_lift_at,
						 flow->flows->control->loop.now + MIN_LIFT_BACKOFF);
		return;
	}

	const struct stream *stream = &flow_tcp_connection(flow)->stream;
	const char *reason =
		stream->must_leave_engine ? flow->hand_back_reason : find_xdp_error(flow);

	if (!reason)
		reason = find_route_change(flow);
	if (!reason && stream->rules_changed)
		reason = "the rules of the firewall or of IPsec changed";
	if (reason)
		hand_back(flow, reason);
}

static bool is_between_slices(const struct path_monitor *monitor)
{
	return monitor->next_slice.deadline != NEVER;
}

static void review_marked_flows(struct path_monitor *monitor, uint64_t time_limit)
{
	uint64_t start = clock_now(), now = start;

	loop_timer_cancel(&monitor->next_slice);
	list_for_each(struct flow, flow, &monitor->flows->all, in_flows) {
		if (!flow->needs_review || !is_tcp_io_without_op(flow))
			continue;
		if (now - start >= time_limit) {
			loop_timer_set(&monitor->flows->control->loop, &monitor->next_slice,
				       now + REVIEW_SLICE_PAUSE);
			break;
		}
		review_flow(flow);
		now = clock_now();
	}
	monitor->next_review_allowed =
		MIN(monitor->next_review_allowed + (now - start) * REVIEW_DUTY_DIVISOR,
		    monitor->last_review_at + MAX_REVIEW_SPACING);
}

static void review_next_slice(struct loop_timer *timer)
{
	review_marked_flows(container_of(timer, struct path_monitor, next_slice), REVIEW_SLICE);
}

static void review_all(struct path_monitor *monitor, uint64_t time_limit)
{
	list_for_each(struct flow, flow, &monitor->flows->all, in_flows) {
		flow->needs_review = true;
		if (monitor->rules_changed && flow_is_tcp(flow))
			flow_tcp_connection(flow)->stream.rules_changed = true;
	}
	monitor->rules_changed = false;
	monitor->calm_ticks = 0;
	monitor->last_review_at = monitor->next_review_allowed = clock_now();
	review_marked_flows(monitor, time_limit);
}

/* A failover is no fault of a flow's, so several in a row must not add up to a long backoff. */
static void interfaces_changed(void *context)
{
	struct path_monitor *monitor = context;
	uint64_t soon = monitor->flows->control->loop.now + MIN_LIFT_BACKOFF;

	list_for_each(struct flow, flow, &monitor->flows->all, in_flows) {
		flow->lift_backoff = 0;
		flow->next_lift_at = MIN(flow->next_lift_at, soon);
	}
	review_all(monitor, NEVER);
}

static void review_after_change(struct loop_timer *timer)
{
	struct path_monitor *monitor = container_of(timer, struct path_monitor, review);
	uint64_t time_limit = monitor->is_urgent ? NEVER : REVIEW_SLICE;

	/* If each change started the slices over, they might never reach the last flows. */
	if (!monitor->is_urgent &&
	    (is_between_slices(monitor) ||
	     monitor->flows->control->loop.now < monitor->next_review_allowed)) {
		request_review(monitor, false);
		return;
	}
	if (monitor->links_changed)
		fast_path_probe(monitor->flows->fast_path);
	monitor->links_changed = monitor->is_urgent = false;
	review_all(monitor, time_limit);
}

/* A review looks every route up again, so the content of the messages is not needed. */
static void network_changed(struct loop_watch *watch, uint32_t events)
{
	struct path_monitor *monitor = container_of(watch, struct path_monitor, watch);
	bool is_urgent = netlink_drain(watch->fd, RTM_NEWNEIGH, RTM_DELNEIGH);

	(void)events;
	monitor->links_changed |= is_urgent;
	request_review(monitor, is_urgent);
}

static void rules_changed(void *context)
{
	struct path_monitor *monitor = context;

	monitor->rules_changed = monitor->rules_have_ever_changed = true;
	request_review(monitor, true);
}

/* Its input would pile up in the engine, which would only drop some and hand it back. */
static bool input_keeps_waiting(struct flow *flow, uint64_t now)
{
	uint64_t pauses = counter_read(&flow->queue->input_pauses);

	if (pauses % 2 || pauses != flow->input_pauses_seen)
		flow->input_waits_until = now + INPUT_WAIT_MEMORY;
	flow->input_pauses_seen = pauses;
	return now < flow->input_waits_until;
}

static bool is_due_for_lifting(const struct flow *flow, uint64_t now)
{
	if (stalls_forbid_lifting(flow) ||
	    counter_read(flow->commands) < flow->commands_before_lift)
		return false;
	/* XDP learns where a flow arrives only from its packets. */
	return now >= flow->next_lift_at || (flow->was_idle && flow->load.effort > 0);
}

static void try_lifting(struct flow *flow, uint64_t now)
{
	if (now > flow->next_lift_at + MAX_LIFT_BACKOFF)
		flow->lift_backoff = 0;
	flow->flows->moved(flow);
	flow->lift_backoff = MIN(MAX(2 * flow->lift_backoff, MIN_LIFT_BACKOFF), MAX_LIFT_BACKOFF);
	flow->next_lift_at = now + flow->lift_backoff;
	flow->was_idle = flow->load.effort == 0;
	flow_move(flow, &(struct flow_move){.path = TO_XDP, .is_automatic = true});
}

/* For a flow that is there already, this only brings its reason up to date. */
static void keep_on_socket(struct flow *flow, uint64_t now)
{
	if (flow_tcp_connection(flow)->stream.socket_reason == wanted_path_socket_reason(flow) ||
	    now < flow->hand_back_at + HAND_BACK_SPACING)
		return;
	flow->hand_back_at = now;
	wanted_path_follow(flow, NULL, NULL);
}

static void tick_flow(struct flow *flow, uint64_t now, bool may_read_map)
{
	/* The last hand-back failed. The flow is cut off, so its silence is not a stall. */
	if (flow_is_lifted(flow) && flow_tcp_connection(flow)->stream.must_leave_engine) {
		if (now >= flow->hand_back_at + HAND_BACK_SPACING)
			hand_back(flow, flow->hand_back_reason);
		return;
	}
	if (flow_is_lifted(flow) && now >= flow->conntrack_due)
		tcp_flow_renew_conntrack(flow);

	const char *stall = stalls_check(flow, now, may_read_map);

	if (stall && flow_is_lifted(flow))
		hand_back(flow, stall);
	else if (stall)
		flow_move(flow, &(struct flow_move){
					.path = TO_SOCKET, .reason = stall, .is_automatic = true});
	else if (wanted_path_socket_reason(flow))
		keep_on_socket(flow, now);
	else if (!flow_is_lifted(flow) && !input_keeps_waiting(flow, now) &&
		 is_due_for_lifting(flow, now))
		try_lifting(flow, now);
}

/* A sum that grows with each new flow, command, lift and hand-back. */
static uint64_t count_events(const struct flows *flows)
{
	uint64_t events = flows->last_id;

	for (unsigned i = 0; i < flows->worker_count; i++) {
		const struct worker *worker = &flows->workers[i];

		events += worker_commands(worker) + counter_read(&worker->counters.lifts) +
			  counter_read(&worker->counters.hand_backs);
	}
	return events;
}

static bool is_in_mid_change(const struct flow *flow)
{
	return flow->control_op != FLOW_OP_NONE || flow->stalls.stalled_ticks ||
	       (flow_is_tcp(flow) && flow_tcp_connection(flow)->stream.must_leave_engine);
}

static void tick_flows(struct path_monitor *monitor, uint64_t now, unsigned stride)
{
	monitor->ticks++;
	monitor->lifted_count = 0;
	list_for_each(struct flow, flow, &monitor->flows->all, in_flows) {
		if (!flow_is_live_io(flow))
			continue;
		if (is_in_mid_change(flow))
			monitor->calm_ticks = 0;
		if (is_tcp_io_without_op(flow) && flow->needs_review && !is_between_slices(monitor))
			review_flow(flow);
		if (!is_tcp_io_without_op(flow))
			continue;
		monitor->lifted_count += flow_is_lifted(flow);

		/* A map entry that has been read since XDP's last packet has nothing new. */
		bool has_news =
			monitor->ticks_without_packets <= 2 * stride || !flow->stalls.quiet_since;

		tick_flow(flow, now, has_news && (monitor->ticks + flow->id) % stride == 0);
	}
}

void path_monitor_tick(struct path_monitor *monitor, uint64_t now)
{
	struct fast_path *fast_path = monitor->flows->fast_path;

	if (!fast_path)
		return;
	fast_path_tick(fast_path, now);

	const struct xdp_stats stats = xdp_program_stats(&fast_path->shared.program);
	uint64_t xdp_errors = stats.passed_too_big + stats.dropped_fragment +
			      stats.dropped_no_socket + stats.dropped_other_interface +
			      stats.dropped_at_listener;
	uint64_t xdp_packets = stats.redirected + stats.dropped_backlog + xdp_errors;
	unsigned stride = 1 + monitor->lifted_count / IDLE_FLOWS_PER_TICK;

	if (xdp_errors != monitor->xdp_errors_seen)
		request_review(monitor, true);
	monitor->xdp_errors_seen = xdp_errors;
	monitor->ticks_without_packets =
		xdp_packets == monitor->xdp_packets_seen ? monitor->ticks_without_packets + 1 : 0;
	monitor->xdp_packets_seen = xdp_packets;

	uint64_t events = count_events(monitor->flows) + xdp_packets;

	monitor->calm_ticks = events == monitor->events_seen ? monitor->calm_ticks + 1 : 0;
	monitor->events_seen = events;
	if (monitor->calm_ticks <= MAX(2 * stride, CALM_TICKS_PER_LOOK) ||
	    monitor->calm_ticks % CALM_TICKS_PER_LOOK == 0)
		tick_flows(monitor, now, stride);
}

int path_monitor_start(struct path_monitor *monitor, struct flows *flows, struct error *error)
{
	static const int groups[] = {RTNLGRP_LINK,	 RTNLGRP_NEIGH,	    RTNLGRP_IPV4_IFADDR,
				     RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV4_RULE, RTNLGRP_IPV6_IFADDR,
				     RTNLGRP_IPV6_ROUTE, RTNLGRP_IPV6_RULE, RTNLGRP_NEXTHOP,
				     RTNLGRP_BRVLAN};

	*monitor = (struct path_monitor){.flows = flows, .watch.ready = network_changed};
	loop_timer_init(&monitor->review, review_after_change);
	loop_timer_init(&monitor->next_slice, review_next_slice);
	if (!flows->fast_path)
		return 0;
	flows->netlink = route_open();
	monitor->changes = route_open();

	bool is_ready = flows->netlink && monitor->changes;

	for (size_t i = 0; is_ready && i < ARRAY_SIZE(groups); i++)
		is_ready = nl_socket_add_membership(monitor->changes, groups[i]) == 0;
	if (is_ready) {
		monitor->watch.fd = nl_socket_get_fd(monitor->changes);
		is_ready = loop_watch(&flows->control->loop, &monitor->watch, EPOLLIN) == 0;
	}
	if (!is_ready)
		return error_set(
			error, -EIO,
			"cannot follow the routing tables by netlink, which --iface needs");
	if (filter_monitor_start(&flows->packet_rules, &flows->control->loop, rules_changed,
				 monitor, error) < 0)
		return error->code;
	return fast_path_start(flows->fast_path, interfaces_changed, monitor, error);
}

void path_monitor_stop(struct path_monitor *monitor)
{
	if (!monitor->flows)
		return;
	if (monitor->flows->fast_path)
		fast_path_stop(monitor->flows->fast_path);
	filter_monitor_stop(&monitor->flows->packet_rules);
	loop_timer_cancel(&monitor->review);
	loop_timer_cancel(&monitor->next_slice);
	if (monitor->changes)
		loop_unwatch(&monitor->flows->control->loop, &monitor->watch);
	route_close(monitor->changes);
	route_close(monitor->flows->netlink);
}
