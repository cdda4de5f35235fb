/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/placement.h"

struct worker *placement_choose_worker(const struct flow *flow)
{
	struct flows *flows = flow->flows;
	unsigned queues[MAX_WORKERS + 1] = {0}, best = 0;

	list_for_each(struct flow, other, &flows->all, in_flows)
		if (flow_is_live(other))
			queues[(other->order == ORDERED_TO_MOVE ? other->connection.order.worker
								: other->worker)
				       ->index]++;
	for (unsigned i = 1; i < flows->worker_count; i++)
		if (queues[i] < queues[best])
			best = i;
	return &flows->workers[best];
}

const char *placement_plan_lift(const struct flow *flow, struct tcp_order *order)
{
	const struct fast_path *fast_path = flow->flows->fast_path;
	const struct stream *stream = &flow->connection.stream;
	struct watch_entry arrival;

	if (!fast_path)
		return "the daemon runs without --iface";

	const char *obstacle = route_find(flow->flows->netlink, &stream->endpoints, &order->route);

	if (obstacle)
		return obstacle;
	order->interface = fast_path_find(fast_path, order->route.ifindex);
	if (!order->interface)
		return "the route to the host leaves by an interface without --iface";
	if (!xdp_program_read_watch(&fast_path->program, &stream->key, &arrival))
		return "XDP does not see its packets: they come by another interface, or are "
		       "translated";

	const struct xdp_interface *inbound = fast_path_find(fast_path, arrival.ifindex);

	if (!inbound || arrival.rx_queue >= inbound->queue_count)
		return "its packets arrive on a queue that has no AF_XDP socket";
	if (!inbound->multi_buffer && order->route.mtu > xdp_frame_mtu(inbound->frame_size))
		return "the MTU has outgrown the AF_XDP frames; restart the daemon";
	return NULL;
}
