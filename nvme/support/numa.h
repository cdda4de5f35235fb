/* SPDX-License-Identifier: BSD-3-Clause */
/* Which NUMA node memory comes from. */
#pragma once

#include "nvme/support/sysfs.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NUMA_NODE_UNKNOWN (-1)
#define NUMA_MAX_NODES 1024

static inline bool numa_has_several_nodes(void)
{
	char nodes[32];

	sysfs_read(nodes, sizeof(nodes), "/sys/devices/system/node/has_memory");
	return strpbrk(nodes, ",-");
}

/*
 * Has whole pages that are not yet touched come from `node` while it has any, whichever thread
 * touches or pins them. A policy that the user gave the process, as with numactl, stands instead.
 * Returns 0 or a negative errno.
 */
static inline int numa_prefer_node(void *memory, size_t size, int node)
{
	unsigned long mask[NUMA_MAX_NODES / (8 * sizeof(long))] = {0};
	int policy;

	if (node < 0 || node >= NUMA_MAX_NODES || !numa_has_several_nodes())
		return 0;
	if (syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) < 0)
		return -errno;
	if (policy != MPOL_DEFAULT)
		return 0;
	mask[node / (8 * sizeof(long))] = 1UL << node % (8 * sizeof(long));
	/* The kernel reads one bit fewer than it is told. */
	if (syscall(SYS_mbind, memory, size, (long)MPOL_PREFERRED, mask, NUMA_MAX_NODES + 1UL,
		    0UL) < 0)
		return -errno;
	return 0;
}
