/* SPDX-License-Identifier: BSD-3-Clause */
/* The way of a connection's frames from its route's device down to a NIC. */
#pragma once

#include "daemon/net/route.h"

/*
 * Follows `route->ifindex` through VLANs, bridges and bonds as the kernel would, and fills in what
 * they decide. The next hop's link address must be there. Returns NULL, or why the engine cannot
 * send that way: a static string. For the control thread.
 */
const char *egress_follow(struct nl_sock *netlink, const struct endpoints *endpoints,
			  struct route *route);
