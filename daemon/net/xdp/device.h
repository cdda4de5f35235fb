/* SPDX-License-Identifier: BSD-3-Clause */
/* What the kernel says of a network device, as far as the fast path depends on it. */
#pragma once

#include "daemon/net/link.h"
#include "daemon/nic/xdp_features.h"
#include "nvme/support/error.h"

struct xdp_device {
	char name[IF_NAMESIZE];
	unsigned ifindex; /* 0 if there is no such device */
	char driver[32];
	enum link_type type;
	char description[LINK_DESCRIPTION_SIZE];

	/* A device that takes all of its traffic, and through which no flow can be lifted. */
	char master[IF_NAMESIZE], master_description[LINK_DESCRIPTION_SIZE];

	bool is_ethernet, is_up;
	bool is_virtual; /* a local sender's packets arrive with their checksums unfinished */
	bool has_program;
	bool coalesces; /* LRO or hardware GRO is on */
	unsigned mtu, queue_count, max_queue_count;
	unsigned ring_size; /* descriptors in a receive queue */
	bool has_features;
	struct xdp_features features;
};

/* Needs no privilege and changes nothing. Fails with -ENODEV if there is no such device. */
int xdp_device_probe(struct xdp_device *device, const char *name, struct error *error);

/* Whether it, or a VLAN, bond or bridge above it, has an address other than IPv6's link-local one.
 */
bool xdp_device_has_address(const struct xdp_device *device);

/* Whether AF_XDP can spread a packet over several frames, as it can from Linux 6.6. */
bool xdp_kernel_has_multi_buffer(void);
