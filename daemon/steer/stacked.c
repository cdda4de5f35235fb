/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/stacked.h"

#include "daemon/net/reason.h"

#include <string.h>

const char *stacked_explain_missing_nic(const struct route *route)
{
	char name[IF_NAMESIZE];

	if ((!route->is_bridged && !route->bond_senders) || !if_indextoname(route->ifindex, name))
		return NULL;
	return reason_format("the route to the host leaves by the %s %s, which has no --iface",
			     route->bond_senders ? "bond member" : "bridge port", name);
}

/* A port also takes frames for others, such as a local guest that is our router or firewall. */
static bool is_addressed_to_us(const struct flow *flow, const struct route *route)
{
	struct watch_entry watched;

	return !xdp_program_read_watch(&flow->flows->fast_path->shared.program, &flow->key,
				       &watched) ||
	       !memcmp(watched.destination, route->frame.local_mac, sizeof(watched.destination));
}

const char *stacked_find_obstacle(const struct flow *flow, const struct route *route,
				  const struct xdp_interface *arrival,
				  const struct xdp_interface *outbound)
{
	if (arrival->role.is_ignored)
		return reason_format("its last packet came by %s, which %s no longer listens to",
				     arrival->name, arrival->role.master);
	if (!route->is_bridged && !arrival->role.bridge)
		return NULL;
	if (arrival != outbound &&
	    (!arrival->role.bond || arrival->role.bond != outbound->role.bond))
		return "its packets do not come and go by the same bridge port";
	return is_addressed_to_us(flow, route)
		       ? NULL
		       : "its packets reach the bridge for another link address";
}

const char *stacked_find_failover(const struct flow *flow)
{
	const struct xdp_interface *outbound =
		fast_path_find(flow->flows->fast_path, flow->route.ifindex);

	return outbound && outbound->role.is_idle
		       ? reason_format("%s no longer sends on %s", outbound->role.master,
				       outbound->name)
		       : NULL;
}
