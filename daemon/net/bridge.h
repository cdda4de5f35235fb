/* SPDX-License-Identifier: BSD-3-Clause */
/* A Linux bridge's forwarding database and its table of VLANs. */
#pragma once

#include "daemon/net/link.h"

#define BRIDGE_PVID (-1)

struct bridge_vlan {
	uint16_t id;
	bool is_pvid, is_untagged;
};

/*
 * Finds a VLAN on a bridge or on one of its ports, by its id or as BRIDGE_PVID. Returns false
 * unless it is there and forwards.
 */
bool bridge_find_vlan(struct nl_sock *netlink, unsigned ifindex, int id, struct bridge_vlan *vlan);

/* Returns the port that leads to `mac`, or 0 if the bridge would flood. `vlan_id` may be 0. */
unsigned bridge_find_port(struct nl_sock *netlink, unsigned bridge, const uint8_t mac[ETH_ALEN],
			  uint16_t vlan_id);
