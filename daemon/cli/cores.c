/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/cli/cores.h"

#include "daemon/net/nic_set.h"
#include "daemon/nic/topology.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <sched.h>
#include <string.h>

#define MAX_DEFAULT_WORKERS 4

int cores_parse(struct server_options *server, const char *text, struct error *error)
{
	int count = parse_cores(text, server->cores, SERVER_MAX_WORKERS, error);

	if (count < 0)
		return count;
	server->core_count = count;
	return 0;
}

/* Returns the first of the `unused` cores on `node`, or anywhere if that is unknown; or -1. */
static int find_core(const cpu_set_t *unused, int node, int last_resort)
{
	int found = -1;

	for (int core = 0; core < CPU_SETSIZE && (found < 0 || found == last_resort); core++)
		if (CPU_ISSET(core, unused) &&
		    (node == NUMA_NODE_UNKNOWN || topology_core_node(core) == node))
			found = core;
	return found;
}

int cores_choose_default(struct server_options *server, struct error *error)
{
	cpu_set_t unused;

	if (sched_getaffinity(0, sizeof(unused), &unused) < 0)
		return error_set(error, -errno, "cannot read the affinity mask: %s",
				 strerror(errno));

	unsigned wanted = MAX(1, MIN(CPU_COUNT(&unused) / 2, MAX_DEFAULT_WORKERS));
	int first = find_core(&unused, NUMA_NODE_UNKNOWN, -1);
	struct nic_set set = {0};

	nic_set_update(&set, server->interfaces, server->interface_count);
	for (unsigned i = 0; i < wanted; i++) {
		int node = set.count ? topology_interface_node(set.nics[i % set.count].name)
				     : NUMA_NODE_UNKNOWN;
		int core = find_core(&unused, node, first);

		if (core < 0)
			core = find_core(&unused, NUMA_NODE_UNKNOWN, first);
		CPU_CLR(core, &unused);
		server->cores[server->core_count++] = core;
	}
	return 0;
}
