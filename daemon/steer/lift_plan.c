/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/lift_plan.h"

struct arrival flow_arrival(const struct flow *flow)
{
	const struct fast_path *fast_path = flow_is_tcp(flow) ? flow->flows->fast_path : NULL;
	const struct flow_key *key = &flow->key;
	struct flow_entry lifted;
	struct watch_entry watched;

	if (fast_path && xdp_program_read_flow(&fast_path->program, key, &lifted))
		return (struct arrival){fast_path_find(fast_path, lifted.ifindex), lifted.rx_queue};
	if (fast_path && xdp_program_read_watch(&fast_path->program, key, &watched))
		return (struct arrival){fast_path_find(fast_path, watched.ifindex),
					watched.rx_queue};
	return (struct arrival){0};
}

const char *lift_plan(const struct flow *flow, const struct xdp_interface **outbound,
		      struct route *route)
{
	const struct fast_path *fast_path = flow->flows->fast_path;

	if (!fast_path)
		return "the daemon runs without --iface";

	const char *obstacle = route_find(flow->flows->netlink, flow->endpoints, route);

	if (obstacle)
		return obstacle;
	*outbound = fast_path_find(fast_path, route->ifindex);
	if (!*outbound)
		return "the route to the host leaves by an interface without --iface";

	const struct arrival arrival = flow_arrival(flow);

	if (!arrival.interface)
		return "XDP does not see its packets: they come by another interface, or are "
		       "translated";
	if (arrival.queue >= arrival.interface->queue_count)
		return "its packets arrive on a queue that was added later; restart the daemon";
	if (!xdp_interface_carries(arrival.interface, route->mtu) ||
	    !xdp_interface_carries(*outbound, route->mtu))
		return "the MTU has outgrown the AF_XDP frames; restart the daemon";
	return NULL;
}
