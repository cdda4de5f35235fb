/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/egress.h"

#include "daemon/net/bond.h"
#include "daemon/net/bridge.h"
#include "daemon/net/reason.h"

#include <string.h>

#define LEAVES_BY "the route to the host leaves by "

static const char link_is_down[] = "the link is down";

/* Each step replaces `link` with the device beneath it. */
struct walk {
	struct nl_sock *netlink;
	struct flow_key key;
	struct route *route;
	struct link link;
};

static const char *go_to(struct walk *walk, unsigned ifindex)
{
	return link_get(walk->netlink, ifindex, &walk->link) < 0 ? link_is_down : NULL;
}

/* The walk starts at the innermost tag, so each new tag goes first. */
static const char *push_tag(struct frame_route *frame, uint16_t protocol, uint16_t tci)
{
	if (frame->vlan_count == FRAME_MAX_VLAN_TAGS)
		return "the route to the host has more than two VLAN tags";
	frame->vlans[1] = frame->vlans[0];
	frame->vlans[0].protocol = protocol;
	frame->vlans[0].tci = tci;
	frame->vlan_count++;
	return NULL;
}

static void pop_tag(struct frame_route *frame)
{
	frame->vlans[0] = frame->vlans[1];
	memset(&frame->vlans[1], 0, sizeof(frame->vlans[1]));
	frame->vlan_count--;
}

static const char *cross_vlan(struct walk *walk)
{
	const struct link *vlan = &walk->link;

	return push_tag(&walk->route->frame, vlan->vlan.protocol,
			link_vlan_tci(vlan, walk->route->priority))
		       ?: go_to(walk, vlan->vlan.parent);
}

static const char *cross_bond(struct walk *walk)
{
	struct link senders[LINK_MAX_LOWER];
	struct route *route = walk->route;
	unsigned count = bond_list_senders(walk->netlink, &walk->link, senders);

	if (!count)
		return reason_format("the bond %s has no member that can send", walk->link.name);
	for (unsigned i = 0; i < count; i++)
		route->bond_senders = route->bond_senders * 65599 + senders[i].ifindex;
	walk->link =
		senders[bond_hash(walk->link.bond.hash_policy, &walk->key, &route->frame) % count];
	return NULL;
}

/* A frame that the engine sends has one port, so a flow that the bridge would flood stays out. */
static const char *enter_port(struct walk *walk, const struct link *bridge, uint16_t vlan_id)
{
	unsigned port = bridge_find_port(walk->netlink, bridge->ifindex,
					 walk->route->frame.next_hop_mac, vlan_id);

	if (!port)
		return reason_format("the bridge %s has not learned the next hop's port",
				     bridge->name);
	if (go_to(walk, port))
		return link_is_down;
	if (!walk->link.port.is_forwarding)
		return reason_format("the bridge port %s is not forwarding", walk->link.name);
	/* It admits frames by their source address, and XDP does not look at that. */
	if (walk->link.port.is_locked)
		return reason_format("the bridge port %s is locked", walk->link.name);
	return NULL;
}

static const char *cross_filtering_bridge(struct walk *walk, const struct link *bridge)
{
	struct frame_route *frame = &walk->route->frame;
	uint16_t protocol = bridge->bridge.vlan_protocol;
	bool is_tagged = frame->vlan_count && frame->vlans[0].protocol == protocol;
	struct bridge_vlan vlan;

	if (!bridge_find_vlan(walk->netlink, bridge->ifindex,
			      is_tagged ? frame->vlans[0].tci & VLAN_ID_MASK : BRIDGE_PVID, &vlan))
		return reason_format("the bridge %s filters its VLAN out", bridge->name);

	const char *obstacle = enter_port(walk, bridge, vlan.id);

	if (obstacle)
		return obstacle;
	/* The host's untagged frames must come back into the same VLAN. */
	if (!bridge_find_vlan(walk->netlink, walk->link.ifindex, vlan.id, &vlan) ||
	    (vlan.is_untagged && !vlan.is_pvid))
		return reason_format("the bridge port %s does not carry its VLAN both ways",
				     walk->link.name);
	if (is_tagged && vlan.is_untagged)
		pop_tag(frame);
	return is_tagged || vlan.is_untagged ? NULL : push_tag(frame, protocol, vlan.id);
}

static const char *cross_bridge(struct walk *walk)
{
	const struct link bridge = walk->link;

	walk->route->is_bridged = true;
	return bridge.bridge.filters_vlans ? cross_filtering_bridge(walk, &bridge)
					   : enter_port(walk, &bridge, 0);
}

static const char *cross(struct walk *walk)
{
	char description[LINK_DESCRIPTION_SIZE];

	if (walk->link.type == LINK_VLAN)
		return cross_vlan(walk);
	if (walk->link.type == LINK_BOND)
		return cross_bond(walk);
	if (walk->link.type == LINK_BRIDGE)
		return cross_bridge(walk);
	return reason_format(LEAVES_BY "%s, %s, where flows are not lifted", walk->link.name,
			     link_describe(&walk->link, description));
}

const char *egress_follow(struct nl_sock *netlink, const struct endpoints *endpoints,
			  struct route *route)
{
	struct walk walk = {.netlink = netlink, .route = route};
	const struct link *link = &walk.link;
	const char *obstacle = go_to(&walk, route->ifindex);

	flow_key_from_endpoints(&walk.key, endpoints);
	memcpy(route->frame.local_mac, link->mac, ETH_ALEN);
	for (unsigned depth = 0; !obstacle && depth < LINK_MAX_DEPTH; depth++) {
		if (!link->has_carrier)
			return link_is_down;
		route->ifindex = link->ifindex;
		route->mtu = MIN(route->mtu, link->mtu);
		if (link_carries_own_frames(link))
			return link->is_ethernet ? NULL : LEAVES_BY "an interface without --iface";
		obstacle = cross(&walk);
	}
	return obstacle ?: LEAVES_BY "too many devices on top of one another";
}
