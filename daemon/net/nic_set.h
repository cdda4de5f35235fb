/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The NICs that get the XDP program for the names given with --iface.
 *
 *   a NIC      itself, and the other members of its bond, since a failover may choose any
 *   a VLAN     what its parent stands for
 *   a bond     its members
 *   a bridge   what its ports stand for, except those that may lead to a local guest
 *
 * A name that leads to no NIC stands for itself, so that there is an interface to say why.
 */
#pragma once

#include "daemon/net/link.h"
#include "nvmfx/xdp_maps.h"

#define NIC_SET_NAME_SIZE 128 /* no device has a name this long, but an error repeats it */

struct nic_set {
	unsigned count;
	struct {
		char name[NIC_SET_NAME_SIZE];
		unsigned ifindex; /* 0 if there is no such device */
	} nics[XDP_MAX_INTERFACES];
	char left_out[NIC_SET_NAME_SIZE]; /* the first for which there was no room */

	/* For each name, the bond that it was last in. That stays in the set if the NIC leaves. */
	char bonds[XDP_MAX_INTERFACES][IF_NAMESIZE];
};

/*
 * Fills a zeroed set, or brings one up to date for the same names. Returns false if the kernel
 * could not be asked about everything; the set then has at least the names themselves.
 */
bool nic_set_update(struct nic_set *set, const char *const *names, unsigned count);

bool nic_set_has(const struct nic_set *set, const char *name);

/* What a NIC's bond and bridge make of it. */
struct nic_role {
	unsigned bond;		  /* 0 if it is in none */
	unsigned bridge;	  /* of which it, or its bond, is a port; or 0 */
	char master[IF_NAMESIZE]; /* the name of the bond, or else of the bridge */
	bool is_idle;		  /* they send nothing on it */
	bool is_ignored;	  /* they drop what it receives */
	bool is_standby;	  /* only because it is the backup of an active-backup bond */
};

/* Returns false if the kernel could not be asked. A missing device has the role of a lone NIC. */
bool nic_role_read(struct nl_sock *netlink, unsigned ifindex, struct nic_role *role);
bool nic_role_equals(const struct nic_role *one, const struct nic_role *other);

/* The bond or bridge that a device belongs to; 0 if there is none. */
unsigned nic_find_master(unsigned ifindex);
