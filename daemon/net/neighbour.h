/* SPDX-License-Identifier: BSD-3-Clause */
/* The link address of a next hop, from the kernel's neighbour table. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct nl_sock;

struct ip_address {
	int family;
	size_t size;
	uint8_t bytes[16];
};

struct next_hop {
	unsigned ifindex;
	struct ip_address address;
};

/*
 * Returns whether the address is known. The kernel probes a stale entry only when it sends by it,
 * which it does not for a lifted flow, so this asks for the probe. Call it again whenever the table
 * changes, and the entry stays fresh.
 */
bool neighbour_use(struct nl_sock *netlink, const struct next_hop *hop, uint8_t *mac);
