/* SPDX-License-Identifier: BSD-3-Clause */
/* Which cores share a NUMA node with a NIC, which decides each receive queue's home worker. */
#pragma once

#include "nvme/support/numa.h"

int topology_core_node(unsigned core);
int topology_interface_node(const char *interface);

/*
 * Writes the indexes in `cores` of those on `node`, or of all if none is, and returns how many. The
 * home worker of receive queue Q is `near[Q % count]`.
 */
unsigned topology_near_workers(int node, const unsigned *cores, unsigned core_count,
			       unsigned *near);
