/* SPDX-License-Identifier: BSD-3-Clause */
/* Which cores are near which NIC, and so which worker is at home on each receive queue. */
#pragma once

#define NUMA_NODE_UNKNOWN (-1)

int topology_core_node(unsigned core);
int topology_interface_node(const char *interface);

/*
 * Writes the places in `cores` of those on `node`, or of all if none is, and returns how many.
 * Receive queue Q is at home on the worker `near[Q % count]`.
 */
unsigned topology_near_workers(int node, const unsigned *cores, unsigned core_count,
			       unsigned *near);
