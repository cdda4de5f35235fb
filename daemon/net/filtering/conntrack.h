/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Connection tracking sees no packet of a lifted flow. Without these updates it would expire the
 * flow, mark its packets invalid after a hand-back, or keep its entry for days after it has ended.
 */
#pragma once

#include "daemon/net/address.h"

#define CONNTRACK_LIFTED_SECONDS (5 * 24 * 3600) /* the kernel's own, for an idle connection */
#define CONNTRACK_ENDED_SECONDS 10

struct nl_sock;

/*
 * Has the connection's entry accept any sequence numbers, and last this long. It makes no entry
 * where there is none. `socket` is for NETLINK_NETFILTER, and may be NULL.
 */
void conntrack_keep(struct nl_sock *socket, const struct endpoints *endpoints, uint32_t seconds);
