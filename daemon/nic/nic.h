/* SPDX-License-Identifier: BSD-3-Clause */
/* A network device as ethtool and sysfs show it. Calls return 0 or a negative errno. */
#pragma once

#include "nvmfx/util.h"

#include <net/if.h>

#define NIC_SYSTEM_ROOT ""
#define NIC_FEATURE_NTUPLE "rx-ntuple-filter"

struct nic {
	const char *root; /* the folder that holds sys/, proc/ and run/ */
	char name[IF_NAMESIZE];
	unsigned ifindex;
	int socket;
};

struct nic_feature {
	bool active, changeable;
};

int nic_open(struct nic *nic, const char *root, const char *name);
void nic_close(struct nic *nic);

/* Updates `name` after a rename. -ENODEV means that the device has gone. */
int nic_follow_name(struct nic *nic);

/* Fills in the device's name, and calls ioctl(). */
int nic_ioctl(const struct nic *nic, unsigned long command, struct ifreq *request);

/* `command` is one of the structures of <linux/ethtool.h>. */
int nic_ethtool(const struct nic *nic, void *command);

/* Features go by the kernel's names. One that the kernel lacks is neither active nor changeable. */
int nic_get_feature(const struct nic *nic, const char *name, struct nic_feature *feature);
int nic_set_feature(const struct nic *nic, const char *name, bool active);

/* At least 1. */
unsigned nic_receive_queues(const struct nic *nic);

/*
 * The number of queues, counted from the first, over which RSS spreads flows. -EDOM means that
 * someone has set an uneven table. Setting 0 restores the driver's default.
 */
int nic_get_rss_queues(const struct nic *nic);
int nic_set_rss_queues(const struct nic *nic, unsigned count);

/*
 * Whether /sys/class/net/NAME is this interface. Sysfs shows the network namespace of whoever
 * mounted it, where the same name may mean another device.
 */
bool nic_is_in_sysfs(const struct nic *nic);
