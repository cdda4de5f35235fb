/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/nic/interrupts.h"

#include "daemon/nic/topology.h"
#include "nvme/support/sysfs.h"

#include <ctype.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The number after `marker` in `name`, or -1. */
static long number_after(const char *name, const char *marker)
{
	const char *found = strstr(name, marker);

	if (!found || !isdigit((unsigned char)found[strlen(marker)]))
		return -1;
	return strtol(found + strlen(marker), NULL, 10);
}

/*
 * Intel's and Broadcom's drivers say [DRIVER-]INTERFACE-TxRx-N. The interface's name matters: ice
 * and i40e have a control queue that is also called TxRx-0, and some devices have several ports.
 */
static long queue_named_after_interface(const char *name, const char *interface)
{
	static const char *const kinds[] = {"TxRx", "Tx-Rx", "rx"};
	char dashed[128], marker[IF_NAMESIZE + 16];
	long queue = -1;

	snprintf(dashed, sizeof(dashed), "-%s", name);
	for (size_t i = 0; i < ARRAY_SIZE(kinds) && queue < 0; i++) {
		snprintf(marker, sizeof(marker), "-%s-%s-", interface, kinds[i]);
		queue = number_after(dashed, marker);
	}
	return queue;
}

static long queue_of(const char *name, const char *interface)
{
	if (!strncmp(name, "mlx5_", strlen("mlx5_")))
		return number_after(name, "mlx5_comp");
	if (!strncmp(name, "virtio", strlen("virtio")))
		return number_after(name, "-input.");
	return queue_named_after_interface(name, interface);
}

static bool find_vector_folder(const struct nic *nic, char folder[PATH_MAX])
{
	/* A virtio device is a child of the PCI function that has the vectors. */
	static const char *const devices[] = {"device", "device/.."};

	for (size_t i = 0; i < ARRAY_SIZE(devices); i++) {
		snprintf(folder, PATH_MAX, "%s/sys/class/net/%s/%s/msi_irqs", nic->root, nic->name,
			 devices[i]);
		if (access(folder, F_OK) == 0)
			return true;
	}
	return false;
}

/* A line is "IRQ: COUNT... CHIP TRIGGER NAME". */
static void parse_line(const struct nic *nic, const char *vectors, char *line,
		       struct nic_interrupts *interrupts)
{
	char *end, path[PATH_MAX + 32];
	long irq = strtol(line, &end, 10);

	line[strcspn(line, "\n")] = '\0';
	if (end == line || *end != ':' || !strchr(line, ' '))
		return;

	long queue = queue_of(strrchr(line, ' ') + 1, nic->name);

	if (queue < 0 || queue >= NIC_MAX_QUEUES || interrupts->irqs[queue] != NIC_NO_IRQ)
		return;
	snprintf(path, sizeof(path), "%s/%ld", vectors, irq);
	if (access(path, F_OK) == 0) {
		interrupts->irqs[queue] = irq;
		interrupts->found_count += queue < interrupts->queue_count;
	}
}

void nic_find_interrupts(const struct nic *nic, struct nic_interrupts *interrupts)
{
	char vectors[PATH_MAX], path[PATH_MAX], *line = NULL;
	unsigned queue_count = nic_receive_queues(nic);
	size_t size = 0;

	interrupts->queue_count = MIN(queue_count, NIC_MAX_QUEUES);
	interrupts->found_count = 0;
	for (size_t queue = 0; queue < NIC_MAX_QUEUES; queue++)
		interrupts->irqs[queue] = NIC_NO_IRQ;
	if (!nic_is_in_sysfs(nic) || !find_vector_folder(nic, vectors))
		return;
	snprintf(path, sizeof(path), "%s/proc/interrupts", nic->root);

	FILE *file = fopen(path, "re");

	if (!file)
		return;
	while (getline(&line, &size, file) > 0)
		parse_line(nic, vectors, line, interrupts);
	free(line);
	fclose(file);
}

unsigned nic_home_cores(const struct nic *nic, const unsigned *cores, unsigned core_count,
			unsigned *homes)
{
	unsigned count =
		topology_near_workers(topology_interface_node(nic->name), cores, core_count, homes);

	for (unsigned i = 0; i < count; i++)
		homes[i] = cores[homes[i]];
	return count;
}

int irqbalance_is_running(const char *root)
{
	char pattern[PATH_MAX], name[32];
	bool running = false;
	glob_t found = {0};

	snprintf(pattern, sizeof(pattern), "%s/proc/[0-9]*", root);
	glob(pattern, GLOB_NOSORT, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc && !running; i++)
		running = sysfs_read(name, sizeof(name), "%s/comm", found.gl_pathv[i]) == 0 &&
			  !strcmp(name, "irqbalance");
	globfree(&found);
	if (!running && sysfs_read(name, sizeof(name), "%s/proc/1/comm", root) < 0)
		return -EACCES;
	return running;
}
