/* SPDX-License-Identifier: BSD-3-Clause */
/* Asks the kernel how it would send a connection's packets, so that the engine can do the same. */
#pragma once

#include "daemon/net/address.h"
#include "daemon/net/engine/frame.h"

struct nl_sock;

struct route {
	unsigned device;       /* the route's own, which firewall rules name */
	unsigned ifindex;      /* the device beneath any VLANs, bridges and bonds */
	uint32_t bond_senders; /* a hash of the members that its bond sends on; 0 without a bond */
	bool is_bridged;
	uint32_t mtu;
	uint8_t next_hop[16];
	uint32_t priority; /* the socket's, which chooses each VLAN tag's PCP */
	struct frame_route frame;

	/* The route's metrics for TCP. Each is 0 if it is not set. */
	uint32_t rto_min_us;
	uint32_t cwnd_clamp;   /* in segments */
	uint32_t window_clamp; /* of the receive window, in bytes */
	bool quickack;
};

/* Returns NULL if there is no netlink socket to be had. */
struct nl_sock *route_open(void);
void route_close(struct nl_sock *netlink);

bool route_equals(const struct route *one, const struct route *other);

/* Whether the route leaves by hardware or a bond, under any VLANs. False if it cannot tell. */
bool route_leaves_by_nic(const struct endpoints *endpoints);

/* Returns NULL, or why the engine cannot send along this route. */
const char *route_find(struct nl_sock *netlink, const struct endpoints *endpoints,
		       struct route *route);
