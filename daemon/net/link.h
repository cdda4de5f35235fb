/* SPDX-License-Identifier: BSD-3-Clause */
/* A network device, and its place among bonds, bridges and VLANs, as rtnetlink reports them. */
#pragma once

#include <net/ethernet.h>
#include <net/if.h>
#include <stdbool.h>
#include <stdint.h>

#define LINK_MAX_DEPTH 6       /* of devices on top of one another */
#define LINK_MAX_LOWER 32      /* that link_list_lower() returns */
#define LINK_MAX_PRIORITIES 32 /* in a VLAN's egress map */
#define LINK_KIND_SIZE 32
#define LINK_DESCRIPTION_SIZE 64

#define VLAN_ID_MASK 0xfff

struct nl_sock;

enum link_type {
	LINK_NIC,     /* hardware, or a hypervisor's imitation of it */
	LINK_VIRTUAL, /* a veth, a tap, or another device that may lead to a local guest */
	LINK_VLAN,
	LINK_BOND, /* in a mode whose flows can be lifted */
	LINK_BRIDGE,
	LINK_OTHER
};

struct link {
	unsigned ifindex, master;
	char name[IF_NAMESIZE];
	char kind[LINK_KIND_SIZE]; /* as in `ip link add type`; empty for hardware */
	enum link_type type;
	bool is_ethernet, is_up, has_carrier;
	uint32_t mtu;
	uint8_t mac[ETH_ALEN];

	struct {
		unsigned parent;
		uint16_t protocol, id;
		struct {
			uint32_t priority, pcp;
		} egress_map[LINK_MAX_PRIORITIES];
	} vlan;
	struct {
		uint8_t mode, hash_policy;
		bool all_members_receive;
		unsigned active_member; /* active-backup */
		uint16_t aggregator;	/* 802.3ad: the active one */
	} bond;
	struct {
		bool is_active, is_link_up;
		uint16_t aggregator;
	} member;
	struct {
		bool filters_vlans;
		uint16_t vlan_protocol;
	} bridge;
	struct {
		bool is_forwarding, is_locked;
	} port;
};

/* These return -ENODEV if there is no such device, and -EIO if the kernel could not be asked. */
int link_get(struct nl_sock *netlink, unsigned ifindex, struct link *link);
int link_get_by_name(struct nl_sock *netlink, const char *name, struct link *link);

/* Finds a master's members or ports, of the types whose bits are in `types`. Returns how many. */
int link_list_lower(struct nl_sock *netlink, unsigned master, unsigned types,
		    struct link lower[LINK_MAX_LOWER]);

/* Whether `upper` is that device, or above it by way of VLANs, bridges and supported bonds. */
bool link_lies_on(struct nl_sock *netlink, unsigned upper, unsigned ifindex);

/* A tag's control information: the VLAN's id, and the PCP that its egress map gives. */
uint16_t link_vlan_tci(const struct link *vlan, uint32_t priority);

/* Such as "a macvlan device" or "a bond in balance-rr mode". Returns `text`. */
const char *link_describe(const struct link *link, char text[LINK_DESCRIPTION_SIZE]);

/* Other devices only pass frames to and from a device beneath them. */
static inline bool link_carries_own_frames(const struct link *link)
{
	return link->type == LINK_NIC || link->type == LINK_VIRTUAL;
}
