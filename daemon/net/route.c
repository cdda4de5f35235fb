/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/route.h"

#include "daemon/net/egress.h"
#include "daemon/net/neighbour.h"
#include "daemon/net/netlink.h"

#include <linux/if_ether.h>
#include <net/if.h>
#include <netlink/route/link.h>
#include <netlink/route/link/vlan.h>
#include <string.h>

#define DEFAULT_HOP_LIMIT 64

struct nl_sock *route_open(void)
{
	struct nl_sock *netlink = netlink_open(NETLINK_ROUTE);

	if (netlink)
		nl_socket_disable_auto_ack(netlink);
	return netlink;
}

void route_close(struct nl_sock *netlink)
{
	nl_socket_free(netlink);
}

static void set_ip_address(struct ip_address *address, int family, const void *bytes)
{
	address->family = family;
	address->size = family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
	memcpy(address->bytes, bytes, address->size);
}

static struct ip_address ip_address_of(const union socket_address *socket)
{
	struct ip_address address;

	if (socket->any.sa_family == AF_INET)
		set_ip_address(&address, AF_INET, &socket->v4.sin_addr);
	else
		set_ip_address(&address, AF_INET6, &socket->v6.sin6_addr);
	return address;
}

static struct nlmsghdr *look_up(struct nl_sock *netlink, const struct endpoints *endpoints,
				bool has_source)
{
	const struct route_options *options = &endpoints->options;
	struct ip_address local = ip_address_of(&endpoints->local);
	struct ip_address peer = ip_address_of(&endpoints->peer);
	struct rtmsg header = {.rtm_family = peer.family,
			       .rtm_dst_len = peer.size * 8,
			       .rtm_src_len = has_source ? local.size * 8 : 0,
			       .rtm_tos = peer.family == AF_INET ? options->tos : 0};
	struct nl_msg *request = nlmsg_alloc_simple(RTM_GETROUTE, NLM_F_REQUEST);

	/*
	 * Ports matter to multipath routes and policy rules. They are at the same offset in both
	 * families. The kernel takes our own uid, which is also the socket's. An accepted IPv6
	 * socket is not routed by its DSCP.
	 */
	return netlink_ask(
		netlink, request,
		request && nlmsg_append(request, &header, sizeof(header), NLMSG_ALIGNTO) == 0 &&
			nla_put(request, RTA_DST, peer.size, peer.bytes) == 0 &&
			(!has_source || nla_put(request, RTA_SRC, local.size, local.bytes) == 0) &&
			nla_put_u32(request, RTA_OIF, options->ifindex) == 0 &&
			nla_put_u32(request, RTA_MARK, options->mark) == 0 &&
			nla_put_u8(request, RTA_IP_PROTO, IPPROTO_TCP) == 0 &&
			nla_put_u16(request, RTA_SPORT, endpoints->local.v4.sin_port) == 0 &&
			nla_put_u16(request, RTA_DPORT, endpoints->peer.v4.sin_port) == 0);
}

static bool leaves_by(struct nlmsghdr *reply, unsigned ifindex)
{
	struct nlattr *found = reply ? nlmsg_find_attr(reply, sizeof(struct rtmsg), RTA_OIF) : NULL;

	return found && nla_get_u32(found) == ifindex;
}

/* A bound IPv6 socket keeps to its interface, but a look-up does so only if it has no source. */
static struct nlmsghdr *ask_for_route(struct nl_sock *netlink, const struct endpoints *endpoints)
{
	unsigned bound = endpoints->options.ifindex;
	struct nlmsghdr *reply = look_up(netlink, endpoints, true);

	if (!bound || endpoints->peer.any.sa_family != AF_INET6 || leaves_by(reply, bound))
		return reply;

	struct nlmsghdr *strict = look_up(netlink, endpoints, false);
	bool is_better = leaves_by(strict, bound); /* never for a VRF */

	free(is_better ? reply : strict);
	return is_better ? strict : reply;
}

static uint32_t metric(struct nlattr **metrics, int type)
{
	return metrics[type] ? nla_get_u32(metrics[type]) : 0;
}

/* Linux's TCP heeds these only if they are locked, which `ip route` always does for rto_min. */
static uint32_t locked_metric(struct nlattr **metrics, int type)
{
	return metric(metrics, RTAX_LOCK) & 1U << type ? metric(metrics, type) : 0;
}

static void read_metrics(struct nlattr *nested, struct route *route)
{
	struct nlattr *metrics[RTAX_MAX + 1];

	if (!nested || nla_parse_nested(metrics, RTAX_MAX, nested, NULL) < 0)
		return;
	route->mtu = metric(metrics, RTAX_MTU) ?: route->mtu;
	route->frame.hop_limit = metric(metrics, RTAX_HOPLIMIT) ?: route->frame.hop_limit;
	route->rto_min_us = MIN(locked_metric(metrics, RTAX_RTO_MIN), UINT32_MAX / 1000) * 1000;
	route->cwnd_clamp = locked_metric(metrics, RTAX_CWND);
	route->window_clamp = metric(metrics, RTAX_WINDOW);
	route->quickack = metric(metrics, RTAX_QUICKACK);
}

static const char *read_route(struct nlmsghdr *reply, struct next_hop *hop, struct route *route)
{
	struct nlattr *attributes[RTA_MAX + 1];
	const struct rtmsg *header = nlmsg_data(reply);

	if (nlmsg_parse(reply, sizeof(*header), attributes, RTA_MAX, NULL) < 0 ||
	    !attributes[RTA_OIF])
		return "there is no route to the host";
	if (header->rtm_type != RTN_UNICAST)
		return "the host is reached by loopback";
	if (attributes[RTA_ENCAP])
		return "the route to the host is a tunnel";
	hop->ifindex = nla_get_u32(attributes[RTA_OIF]);
	if (attributes[RTA_GATEWAY])
		set_ip_address(&hop->address, header->rtm_family,
			       nla_data(attributes[RTA_GATEWAY]));
	if (attributes[RTA_VIA]) {
		const struct rtvia *via = nla_data(attributes[RTA_VIA]);

		set_ip_address(&hop->address, via->rtvia_family, via->rtvia_addr);
	}
	read_metrics(attributes[RTA_METRICS], route);
	return NULL;
}

static bool is_nic(struct nl_sock *netlink, unsigned ifindex)
{
	for (unsigned tags = 0; tags <= FRAME_MAX_VLAN_TAGS; tags++) {
		struct rtnl_link *link;

		if (rtnl_link_get_kernel(netlink, ifindex, NULL, &link) < 0)
			return false;

		const char *kind = rtnl_link_get_type(link);
		bool is_vlan = rtnl_link_is_vlan(link);
		bool is_hardware = !(rtnl_link_get_flags(link) & IFF_LOOPBACK) &&
				   (!kind || !strcmp(kind, "bond"));

		ifindex = rtnl_link_get_link(link);
		rtnl_link_put(link);
		if (!is_vlan)
			return is_hardware;
	}
	return false;
}

bool route_leaves_by_nic(const struct endpoints *endpoints)
{
	struct nl_sock *netlink = route_open();
	struct nlmsghdr *reply = netlink ? ask_for_route(netlink, endpoints) : NULL;
	struct next_hop hop = {0};
	struct route unused = {0};
	bool does = reply && !read_route(reply, &hop, &unused) && is_nic(netlink, hop.ifindex);

	free(reply);
	route_close(netlink);
	return does;
}

bool route_equals(const struct route *one, const struct route *other)
{
	const struct frame_route *a = &one->frame, *b = &other->frame;

	return one->device == other->device && one->ifindex == other->ifindex &&
	       one->mtu == other->mtu && one->bond_senders == other->bond_senders &&
	       one->rto_min_us == other->rto_min_us && one->cwnd_clamp == other->cwnd_clamp &&
	       one->window_clamp == other->window_clamp && one->quickack == other->quickack &&
	       memcmp(one->next_hop, other->next_hop, sizeof(one->next_hop)) == 0 &&
	       memcmp(a->local_mac, b->local_mac, sizeof(a->local_mac)) == 0 &&
	       memcmp(a->next_hop_mac, b->next_hop_mac, sizeof(a->next_hop_mac)) == 0 &&
	       memcmp(a->vlans, b->vlans, sizeof(a->vlans)) == 0 && a->hop_limit == b->hop_limit;
}

/* IPv6 finds a route from an address that the machine no longer has. */
static bool is_ours(struct nl_sock *netlink, const struct endpoints *endpoints)
{
	const struct endpoints to_self = {endpoints->local, endpoints->local, endpoints->options};
	struct nlmsghdr *reply = look_up(netlink, &to_self, true);
	bool is_local = reply && ((struct rtmsg *)nlmsg_data(reply))->rtm_type == RTN_LOCAL;

	free(reply);
	return is_local;
}

const char *route_find(struct nl_sock *netlink, const struct endpoints *endpoints,
		       struct route *route)
{
	struct next_hop hop = {.address = ip_address_of(&endpoints->peer)};
	struct nlmsghdr *reply = ask_for_route(netlink, endpoints);

	memset(route, 0, sizeof(*route));
	if (!reply)
		return "there is no route to the host";
	route->mtu = UINT16_MAX;
	route->frame.hop_limit = DEFAULT_HOP_LIMIT;
	route->frame.traffic_class = endpoints->options.tos;
	route->priority = endpoints->options.priority;

	const char *obstacle = read_route(reply, &hop, route);

	free(reply);
	route->device = route->ifindex = hop.ifindex;
	memcpy(route->next_hop, hop.address.bytes, hop.address.size);
	if (!obstacle && endpoints->local.any.sa_family == AF_INET6 && !is_ours(netlink, endpoints))
		obstacle = "its address has been removed";
	if (obstacle)
		return obstacle;

	/* Bridges and bonds choose by that address, but a fault of a device says more. */
	bool has_neighbour = neighbour_use(netlink, &hop, route->frame.next_hop_mac);

	return egress_follow(netlink, endpoints, route)
		       ?: has_neighbour ? NULL
					: "the next hop's link address is not known";
}
