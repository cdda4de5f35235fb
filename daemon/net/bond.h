/* SPDX-License-Identifier: BSD-3-Clause */
/* What Linux's bonding driver does with a frame, in active-backup and 802.3ad mode. */
#pragma once

#include "daemon/net/engine/frame.h"
#include "daemon/net/link.h"

bool bond_is_active_backup(const struct link *bond);
bool bond_sends_on(const struct link *bond, const struct link *member);
bool bond_receives_on(const struct link *bond, const struct link *member);

/* Finds the members that send, in the order in which the hash picks them. Returns how many. */
unsigned bond_list_senders(struct nl_sock *netlink, const struct link *bond,
			   struct link senders[LINK_MAX_LOWER]);

/* Modulo the number of senders, this picks the one for a connection. `policy` is the bond's. */
uint32_t bond_hash(uint8_t policy, const struct flow_key *key, const struct frame_route *frame);
