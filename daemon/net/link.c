/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/link.h"

#include "daemon/net/netlink.h"
#include "nvmfx/util.h"

#include <errno.h>
#include <fnmatch.h>
#include <linux/if_bonding.h>
#include <linux/if_bridge.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#define VLAN_PCP_SHIFT 13

struct listing {
	struct link *links;
	unsigned count, capacity;
	unsigned master; /* 0 for any */
	unsigned types;
};

/* libnl parses neither a bond's attributes nor a member's. These take NULL for a missing one. */

static const struct nlattr *nested(const struct nlattr *parent, int type)
{
	return parent ? nla_find(nla_data(parent), nla_len(parent), type) : NULL;
}

static uint32_t number(const struct nlattr *attribute)
{
	switch (attribute ? nla_len(attribute) : 0) {
	case sizeof(uint8_t):
		return nla_get_u8(attribute);
	case sizeof(uint16_t):
		return nla_get_u16(attribute);
	case sizeof(uint32_t):
		return nla_get_u32(attribute);
	default:
		return 0;
	}
}

static const char *text_of(const struct nlattr *attribute)
{
	return attribute && memchr(nla_data(attribute), 0, nla_len(attribute)) ? nla_data(attribute)
									       : "";
}

static const struct nlattr *find(struct nlmsghdr *message, int type)
{
	return nlmsg_find_attr(message, sizeof(struct ifinfomsg), type);
}

/* Xen's back ends and the representors of a NIC's functions have no kind, like hardware. */
static bool stands_for_guest(struct nlmsghdr *message)
{
	return !strcmp(text_of(find(message, IFLA_PARENT_DEV_BUS_NAME)), "xen-backend") ||
	       fnmatch("*[sv]f[0-9]*", text_of(find(message, IFLA_PHYS_PORT_NAME)), 0) == 0;
}

static enum link_type read_bond(const struct nlattr *data, struct link *link)
{
	link->bond.mode = number(nested(data, IFLA_BOND_MODE));
	link->bond.hash_policy = number(nested(data, IFLA_BOND_XMIT_HASH_POLICY));
	link->bond.all_members_receive = number(nested(data, IFLA_BOND_ALL_SLAVES_ACTIVE));
	link->bond.active_member = number(nested(data, IFLA_BOND_ACTIVE_SLAVE));
	link->bond.aggregator =
		number(nested(nested(data, IFLA_BOND_AD_INFO), IFLA_BOND_AD_INFO_AGGREGATOR));
	return link->bond.mode == BOND_MODE_ACTIVEBACKUP || link->bond.mode == BOND_MODE_8023AD
		       ? LINK_BOND
		       : LINK_OTHER;
}

static void read_egress_map(const struct nlattr *map, struct link *link)
{
	const struct nlattr *entry;
	unsigned count = 0;
	int left;

	if (!map)
		return;
	nla_for_each_nested(entry, map, left)
	{
		if (count < LINK_MAX_PRIORITIES && nla_len(entry) == sizeof(*link->vlan.egress_map))
			memcpy(&link->vlan.egress_map[count++], nla_data(entry), nla_len(entry));
	}
}

static enum link_type read_type(struct nlmsghdr *message, struct link *link)
{
	const struct nlattr *data = nested(find(message, IFLA_LINKINFO), IFLA_INFO_DATA);

	if (!*link->kind)
		return stands_for_guest(message) ? LINK_VIRTUAL : LINK_NIC;
	if (!strcmp(link->kind, "veth") || !strcmp(link->kind, "tun"))
		return LINK_VIRTUAL;
	if (!strcmp(link->kind, "bond"))
		return read_bond(data, link);
	if (!strcmp(link->kind, "bridge")) {
		link->bridge.filters_vlans = number(nested(data, IFLA_BR_VLAN_FILTERING));
		link->bridge.vlan_protocol = ntohs(number(nested(data, IFLA_BR_VLAN_PROTOCOL)));
		return LINK_BRIDGE;
	}
	/* The index of a parent in another namespace means nothing in this one. */
	if (strcmp(link->kind, "vlan") != 0 || find(message, IFLA_LINK_NETNSID))
		return LINK_OTHER;
	link->vlan.parent = number(find(message, IFLA_LINK));
	link->vlan.protocol = ntohs(number(nested(data, IFLA_VLAN_PROTOCOL)));
	link->vlan.id = number(nested(data, IFLA_VLAN_ID));
	read_egress_map(nested(data, IFLA_VLAN_EGRESS_QOS), link);
	return LINK_VLAN;
}

static void read_state_in_master(const struct nlattr *info, struct link *link)
{
	const char *master_kind = text_of(nested(info, IFLA_INFO_SLAVE_KIND));
	const struct nlattr *data = nested(info, IFLA_INFO_SLAVE_DATA);

	if (data && !strcmp(master_kind, "bond")) {
		link->member.is_active =
			number(nested(data, IFLA_BOND_SLAVE_STATE)) == BOND_STATE_ACTIVE;
		link->member.is_link_up =
			number(nested(data, IFLA_BOND_SLAVE_MII_STATUS)) == BOND_LINK_UP;
		link->member.aggregator = number(nested(data, IFLA_BOND_SLAVE_AD_AGGREGATOR_ID));
	} else if (!strcmp(master_kind, "bridge")) {
		link->port.is_forwarding =
			number(nested(data, IFLA_BRPORT_STATE)) == BR_STATE_FORWARDING;
		link->port.is_locked = number(nested(data, IFLA_BRPORT_LOCKED));
	}
}

static void read_link(struct nlmsghdr *message, struct link *link)
{
	const struct ifinfomsg *header = nlmsg_data(message);
	const struct nlattr *info = find(message, IFLA_LINKINFO);
	const struct nlattr *mac = find(message, IFLA_ADDRESS);

	*link = (struct link){
		.ifindex = header->ifi_index,
		.master = number(find(message, IFLA_MASTER)),
		.is_ethernet = header->ifi_type == ARPHRD_ETHER && mac && nla_len(mac) == ETH_ALEN,
		.is_up = header->ifi_flags & IFF_UP,
		.has_carrier = header->ifi_flags & IFF_UP && number(find(message, IFLA_CARRIER)),
		.mtu = number(find(message, IFLA_MTU)),
	};
	if (link->is_ethernet)
		memcpy(link->mac, nla_data(mac), ETH_ALEN);
	snprintf(link->name, sizeof(link->name), "%s", text_of(find(message, IFLA_IFNAME)));
	snprintf(link->kind, sizeof(link->kind), "%s", text_of(nested(info, IFLA_INFO_KIND)));
	link->type = read_type(message, link);
	read_state_in_master(info, link);
}

static int add_to_listing(struct nl_msg *reply, void *context)
{
	struct listing *listing = context;
	struct nlmsghdr *message = nlmsg_hdr(reply);
	struct link link;

	if (message->nlmsg_type != RTM_NEWLINK ||
	    !nlmsg_valid_hdr(message, sizeof(struct ifinfomsg)))
		return NL_OK;
	read_link(message, &link);
	if (listing->count < listing->capacity && listing->types & 1U << link.type &&
	    (!listing->master || link.master == listing->master))
		listing->links[listing->count++] = link;
	return NL_OK;
}

/* Asks for one device, or without `ifindex` for those under `listing->master`. */
static int ask(struct nl_sock *netlink, unsigned ifindex, struct listing *listing)
{
	struct ifinfomsg header = {.ifi_index = (int)ifindex};
	struct nl_msg *request = nlmsg_alloc_simple(RTM_GETLINK, ifindex ? 0 : NLM_F_DUMP);
	int result = -NLE_NOMEM;

	if (request && nlmsg_append(request, &header, sizeof(header), NLMSG_ALIGNTO) == 0 &&
	    nla_put_u32(request, IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS) == 0 &&
	    (ifindex || nla_put_u32(request, IFLA_MASTER, listing->master) == 0))
		result = nl_send_auto(netlink, request);
	nlmsg_free(request);
	nl_socket_modify_cb(netlink, NL_CB_VALID, NL_CB_CUSTOM, add_to_listing, listing);
	if (result >= 0)
		result = nl_recvmsgs_default(netlink);
	if (result == -NLE_NODEV || result == -NLE_OBJ_NOTFOUND)
		return -ENODEV;
	return result < 0 ? -EIO : 0;
}

int link_get(struct nl_sock *netlink, unsigned ifindex, struct link *link)
{
	struct listing listing = {.links = link, .capacity = 1, .types = ~0U};

	if (!ifindex)
		return -ENODEV;
	return ask(netlink, ifindex, &listing) ?: listing.count ? 0 : -EIO;
}

int link_get_by_name(struct nl_sock *netlink, const char *name, struct link *link)
{
	struct ifreq request = {0};

	/* The kernel would cut the name at that length or at a colon, and find another. */
	if (strlen(name) >= sizeof(request.ifr_name) || strchr(name, ':'))
		return -ENODEV;
	memcpy(request.ifr_name, name, strlen(name));
	/* Unlike if_nametoindex(), this needs no new descriptor. */
	if (ioctl(nl_socket_get_fd(netlink), SIOCGIFINDEX, &request) < 0)
		return errno == ENODEV ? -ENODEV : -EIO;
	return link_get(netlink, request.ifr_ifindex, link);
}

int link_list_lower(struct nl_sock *netlink, unsigned master, unsigned types,
		    struct link lower[LINK_MAX_LOWER])
{
	struct listing listing = {
		.links = lower, .capacity = LINK_MAX_LOWER, .master = master, .types = types};

	return ask(netlink, 0, &listing) ?: (int)listing.count;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than LINK_MAX_DEPTH. */
static bool lies_on(struct nl_sock *netlink, unsigned upper, unsigned ifindex, unsigned depth)
{
	struct link link, lower[LINK_MAX_LOWER];

	if (upper == ifindex)
		return true;
	if (depth == LINK_MAX_DEPTH || link_get(netlink, upper, &link) < 0)
		return false;
	if (link.type == LINK_VLAN)
		return lies_on(netlink, link.vlan.parent, ifindex, depth + 1);
	if (link.type != LINK_BOND && link.type != LINK_BRIDGE)
		return false;
	/* It may be one of more ports than a list holds. */
	if (link_get(netlink, ifindex, &link) == 0 && link.master == upper)
		return true;

	int count = link_list_lower(netlink, upper, 1U << LINK_VLAN | 1U << LINK_BOND, lower);

	for (int i = 0; i < count; i++)
		if (lies_on(netlink, lower[i].ifindex, ifindex, depth + 1))
			return true;
	return false;
}

bool link_lies_on(struct nl_sock *netlink, unsigned upper, unsigned ifindex)
{
	return lies_on(netlink, upper, ifindex, 0);
}

uint16_t link_vlan_tci(const struct link *vlan, uint32_t priority)
{
	for (unsigned i = 0; i < LINK_MAX_PRIORITIES; i++)
		if (vlan->vlan.egress_map[i].priority == priority)
			return vlan->vlan.id | vlan->vlan.egress_map[i].pcp << VLAN_PCP_SHIFT;
	return vlan->vlan.id;
}

const char *link_describe(const struct link *link, char text[LINK_DESCRIPTION_SIZE])
{
	static const char *const modes[] = {
		[BOND_MODE_ROUNDROBIN] = "balance-rr", [BOND_MODE_ACTIVEBACKUP] = "active-backup",
		[BOND_MODE_XOR] = "balance-xor",       [BOND_MODE_BROADCAST] = "broadcast",
		[BOND_MODE_8023AD] = "802.3ad",	       [BOND_MODE_TLB] = "balance-tlb",
		[BOND_MODE_ALB] = "balance-alb",
	};

	if (!strcmp(link->kind, "bond"))
		snprintf(text, LINK_DESCRIPTION_SIZE, "a bond in %s mode",
			 link->bond.mode < ARRAY_SIZE(modes) ? modes[link->bond.mode]
							     : "an unknown");
	else if (link->type == LINK_BRIDGE)
		snprintf(text, LINK_DESCRIPTION_SIZE, "a bridge");
	else if (!strcmp(link->kind, "vlan"))
		snprintf(text, LINK_DESCRIPTION_SIZE, "a VLAN%s",
			 link->type == LINK_VLAN ? "" : " on another namespace's device");
	else
		snprintf(text, LINK_DESCRIPTION_SIZE, "%s %s device",
			 *link->kind && strchr("aeio", *link->kind) ? "an" : "a",
			 *link->kind ? link->kind : "hardware");
	return text;
}
