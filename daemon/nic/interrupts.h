/* SPDX-License-Identifier: BSD-3-Clause */
/* Which interrupt serves which receive queue, and on which core it belongs. */
#pragma once

#include "daemon/nic/nic.h"

#define NIC_MAX_QUEUES 1024
#define NIC_NO_IRQ (-1)
#define NIC_IRQ_AFFINITY "%s/proc/irq/%d/smp_affinity_list" /* of the root and the number */

struct nic_interrupts {
	unsigned queue_count, found_count;
	int irqs[NIC_MAX_QUEUES]; /* also of queues that are not in use now */
};

/*
 * Reads the device's MSI vectors from sysfs, and their queues from the names that drivers give
 * them. It finds none while the device is down, or if sysfs shows another network namespace.
 */
void nic_find_interrupts(const struct nic *nic, struct nic_interrupts *interrupts);

/* Writes the cores over which the queues are spread in turn, and returns how many there are. */
unsigned nic_home_cores(const struct nic *nic, const unsigned *cores, unsigned core_count,
			unsigned *homes);

/* 1 or 0, or -EACCES if other users' processes are hidden. */
int irqbalance_is_running(const char *root);
