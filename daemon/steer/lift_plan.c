/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/lift_plan.h"

#include "daemon/steer/stacked.h"

static struct arrival arrival_at(struct fast_path *fast_path, unsigned ifindex, unsigned queue)
{
	struct xdp_interface *interface = fast_path_find(fast_path, ifindex);

	return (struct arrival){
		interface && xdp_interface_is_in_service(interface) ? interface : NULL, queue};
}

struct arrival flow_arrival(const struct flow *flow)
{
	struct fast_path *fast_path = flow_is_tcp(flow) ? flow->flows->fast_path : NULL;
	const struct flow_key *key = &flow->key;
	struct flow_entry lifted;
	struct watch_entry watched;

	if (fast_path && xdp_program_read_flow(&fast_path->shared.program, key, &lifted))
		return arrival_at(fast_path, lifted.ifindex, lifted.rx_queue);
	if (fast_path && xdp_program_read_watch(&fast_path->shared.program, key, &watched))
		return arrival_at(fast_path, watched.ifindex, watched.rx_queue);
	return (struct arrival){0};
}

const char *lift_plan_make(const struct flow *flow, struct lift_plan *plan)
{
	struct fast_path *fast_path = flow->flows->fast_path;
	struct route *route = &plan->route;

	if (!fast_path)
		return NO_FAST_PATH;
	if (tcp_flow_twin_obstacle(flow))
		return tcp_flow_twin_obstacle(flow);
	if (filter_monitor_has_ipsec_for(&flow->flows->packet_rules, &flow->key))
		return "an IPsec policy covers it";

	const char *obstacle = route_find(flow->flows->netlink, flow->endpoints, route);

	if (obstacle)
		return obstacle;

	const struct xdp_interface *interface = fast_path_find(fast_path, route->ifindex);

	if (!interface)
		return stacked_explain_missing_nic(route)
			       ?: "the route to the host leaves by an interface without --iface";
	if (!xdp_interface_is_in_service(interface))
		return "the fast path is off on its interface; `nvmfxd status` says why";

	const struct arrival arrival = flow_arrival(flow);

	if (!arrival.interface)
		return "XDP does not see its packets: they come by another interface, or are "
		       "translated";
	obstacle = stacked_find_obstacle(flow, route, arrival.interface, interface);
	if (obstacle)
		return obstacle;
	if (arrival.interface->attachment.link_fd < 0)
		return "the XDP program could not be attached again";
	if (arrival.queue < arrival.interface->attachment.queues.first)
		return "no ntuple rule has brought its packets to a worker's queue";
	if (!queue_set_has(&arrival.interface->attachment.queues, arrival.queue))
		return "its packets arrive on a queue that has no AF_XDP socket";
	if (route->mtu > MIN(interface->report.mtu, arrival.interface->report.mtu))
		return "its MTU is above that of the interface on which its packets arrive";
	plan->outbound = &interface->attachment;
	plan->arrival_ifindex = arrival.interface->ifindex;
	return NULL;
}
