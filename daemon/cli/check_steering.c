/* SPDX-License-Identifier: BSD-3-Clause */
/* What `nvmfxd check` says of how an interface's packets reach the workers' cores. */
#include "daemon/cli/check.h"

#include "daemon/nic/interrupts.h"
#include "nvme/support/sysfs.h"

#include <limits.h>
#include <linux/ethtool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FOREIGN_SYSFS "/sys shows another network namespace"
#define TUNE_COMMAND "sudo nvmfxd start --iface %s --tune ..."

static void check_ntuple(struct check *check, const struct nic *nic, const char *quoted_name)
{
	struct nic_feature filters;
	int result = nic_get_feature(nic, NIC_FEATURE_NTUPLE, &filters);

	if (result < 0) {
		check_add(check, "ntuple", VERDICT_UNKNOWN, "cannot ask: %s", strerror(-result));
	} else if (filters.active) {
		check_add(check, "ntuple", VERDICT_OK, "on");
	} else if (filters.changeable) {
		check_add(check, "ntuple", VERDICT_LIMITED, "off (--tune turns it on)");
		check_advise(check, "sudo ethtool -K %s ntuple on", quoted_name);
	} else {
		check_add(check, "ntuple", VERDICT_LIMITED,
			  "the driver has none, so a flow may arrive on another worker's queue");
	}
}

static void check_queues(struct check *check, const struct nic *nic, const char *quoted_name,
			 unsigned workers)
{
	struct ethtool_channels channels = {.cmd = ETHTOOL_GCHANNELS};
	unsigned queues = nic_receive_queues(nic);

	nic_ethtool(nic, &channels);

	unsigned most = MAX(channels.max_combined ?: channels.max_rx, 1);
	unsigned best = MIN(workers, most);
	struct nic_feature filters;

	if (queues > workers && nic_get_feature(nic, NIC_FEATURE_NTUPLE, &filters) == 0 &&
	    (filters.active || filters.changeable) && nic_get_rss_queues(nic) > 0) {
		check_add(check, "queues", VERDICT_OK,
			  "%u, of which --tune can set one aside for each worker", queues);
		return;
	}

	check_add(check, "queues", queues == workers ? VERDICT_OK : VERDICT_LIMITED,
		  "%u of at most %u, for %u worker%s%s", queues, most, workers,
		  workers == 1 ? "" : "s", queues == workers ? "" : "; one each is best");
	if (queues != best)
		check_advise(check, "sudo ethtool -L %s %s %u", quoted_name,
			     channels.max_combined ? "combined" : "rx", best);
}

static void check_interrupts(struct check *check, const struct nic *nic, const char *quoted_name,
			     const unsigned *homes, unsigned home_count)
{
	struct nic_interrupts interrupts;
	unsigned at_home = 0, first = 0;
	int rss_queues = nic_get_rss_queues(nic);

	nic_find_interrupts(nic, &interrupts);
	if (!interrupts.found_count) {
		check_add(check, "irq-affinity", VERDICT_UNKNOWN, "%s",
			  nic_is_in_sysfs(nic) ? "found no interrupts for its queues"
					       : FOREIGN_SYSFS);
		return;
	}
	if (rss_queues > 0 && rss_queues + home_count <= interrupts.queue_count)
		first = interrupts.queue_count - home_count;
	for (unsigned queue = first; queue < interrupts.queue_count; queue++) {
		char cores[32], home[32];

		if (interrupts.irqs[queue] == NIC_NO_IRQ)
			continue;
		if (sysfs_read(cores, sizeof(cores), NIC_IRQ_AFFINITY, nic->root,
			       interrupts.irqs[queue]) < 0) {
			check_add(check, "irq-affinity", VERDICT_UNKNOWN,
				  "cannot read /proc/irq/%d", interrupts.irqs[queue]);
			return;
		}
		snprintf(home, sizeof(home), "%u", homes[queue % home_count]);
		at_home += !strcmp(cores, home);
	}
	check_add(check, "irq-affinity",
		  first + at_home == interrupts.queue_count ? VERDICT_OK : VERDICT_LIMITED,
		  "%u of %u queues interrupt their worker's core", at_home,
		  interrupts.queue_count - first);
	if (first + at_home < interrupts.found_count)
		check_advise(check, TUNE_COMMAND, quoted_name);
}

static bool is_on_node(const char *root, unsigned core, long node)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/sys/devices/system/cpu/cpu%u/node%ld", root, core, node);
	return access(path, F_OK) == 0;
}

static void check_numa(struct check *check, const struct nic *nic, const char *quoted_name)
{
	const struct server_options *server = check->server;
	char text[512];
	unsigned near = 0;

	if (!nic_is_in_sysfs(nic)) {
		check_add(check, "numa", VERDICT_UNKNOWN, FOREIGN_SYSFS);
		return;
	}
	sysfs_read(text, sizeof(text), "%s/sys/class/net/%s/device/numa_node", nic->root,
		   nic->name);

	long node = *text ? strtol(text, NULL, 10) : -1;

	if (node < 0) {
		check_add(check, "numa", VERDICT_OK, "no node is nearer than another");
		return;
	}
	for (unsigned i = 0; i < server->core_count; i++)
		near += is_on_node(nic->root, server->cores[i], node);
	check_add(check, "numa", near == server->core_count ? VERDICT_OK : VERDICT_LIMITED,
		  "on node %ld, with %u of %u workers", node, near, server->core_count);
	if (near < server->core_count &&
	    !sysfs_read(text, sizeof(text), "%s/sys/devices/system/node/node%ld/cpulist", nic->root,
			node))
		check_advise(check,
			     "sudo nvmfxd start --iface %s --cores %s ...  # or some of them",
			     quoted_name, text);
}

void check_steering(struct check *check, const struct nic *nic, const char *quoted_name)
{
	unsigned homes[SERVER_MAX_WORKERS];
	unsigned home_count =
		nic_home_cores(nic, check->server->cores, check->server->core_count, homes);

	check_ntuple(check, nic, quoted_name);
	check_queues(check, nic, quoted_name, home_count);
	check_interrupts(check, nic, quoted_name, homes, home_count);
	check_numa(check, nic, quoted_name);
}
