/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/nic/topology.h"

#include "nvme/support/sysfs.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int topology_core_node(unsigned core)
{
	char pattern[PATH_MAX];
	int node = NUMA_NODE_UNKNOWN;
	glob_t found;

	snprintf(pattern, sizeof(pattern), "/sys/devices/system/cpu/cpu%u/node[0-9]*", core);
	if (glob(pattern, 0, NULL, &found) == 0)
		node = (int)strtol(strrchr(found.gl_pathv[0], '/') + strlen("/node"), NULL, 10);
	globfree(&found);
	return node;
}

int topology_interface_node(const char *interface)
{
	char line[16];

	/* A virtio NIC is a child of the PCI function that has the node. */
	if (sysfs_read(line, sizeof(line), "/sys/class/net/%s/device/numa_node", interface) < 0 &&
	    sysfs_read(line, sizeof(line), "/sys/class/net/%s/device/../numa_node", interface) < 0)
		return NUMA_NODE_UNKNOWN;
	return (int)strtol(line, NULL, 10);
}

unsigned topology_near_workers(int node, const unsigned *cores, unsigned core_count, unsigned *near)
{
	unsigned count = 0;

	for (unsigned i = 0; node != NUMA_NODE_UNKNOWN && i < core_count; i++)
		if (topology_core_node(cores[i]) == node)
			near[count++] = i;
	if (count)
		return count;
	for (unsigned i = 0; i < core_count; i++)
		near[i] = i;
	return core_count;
}
