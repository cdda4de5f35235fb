/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/bridge.h"

#include "daemon/net/netlink.h"

#include <linux/if_bridge.h>
#include <linux/neighbour.h>

struct vlan_search {
	unsigned ifindex;
	int id;
	struct bridge_vlan *vlan;
	bool found;
};

static struct nl_msg *make_request(int type, int flags, void *header, size_t size)
{
	struct nl_msg *request = nlmsg_alloc_simple(type, flags);

	if (request && nlmsg_append(request, header, size, NLMSG_ALIGNTO) == 0)
		return request;
	nlmsg_free(request);
	return NULL;
}

/* An entry stands for a range of VLANs with the same settings. */
static void match_vlan_entry(struct nlattr *entry, struct vlan_search *search)
{
	static const struct nla_policy policy[BRIDGE_VLANDB_ENTRY_MAX + 1] = {
		[BRIDGE_VLANDB_ENTRY_INFO] = {.minlen = sizeof(struct bridge_vlan_info)},
		[BRIDGE_VLANDB_ENTRY_RANGE] = {.type = NLA_U16},
		[BRIDGE_VLANDB_ENTRY_STATE] = {.type = NLA_U8},
	};
	struct nlattr *fields[BRIDGE_VLANDB_ENTRY_MAX + 1];

	if (nla_parse_nested(fields, BRIDGE_VLANDB_ENTRY_MAX, entry, policy) < 0 ||
	    !fields[BRIDGE_VLANDB_ENTRY_INFO])
		return;

	const struct bridge_vlan_info *info = nla_data(fields[BRIDGE_VLANDB_ENTRY_INFO]);
	const struct nlattr *range = fields[BRIDGE_VLANDB_ENTRY_RANGE];
	const struct nlattr *state = fields[BRIDGE_VLANDB_ENTRY_STATE];
	bool is_pvid = info->flags & BRIDGE_VLAN_INFO_PVID;
	int id = search->id == BRIDGE_PVID && is_pvid ? info->vid : search->id;

	if (id < info->vid || id > (range ? nla_get_u16(range) : info->vid))
		return;
	*search->vlan = (struct bridge_vlan){id, is_pvid, info->flags & BRIDGE_VLAN_INFO_UNTAGGED};
	search->found = !state || nla_get_u8(state) == BR_STATE_FORWARDING;
}

static int match_vlans(struct nl_msg *reply, void *context)
{
	struct vlan_search *search = context;
	struct nlmsghdr *message = nlmsg_hdr(reply);
	const struct br_vlan_msg *header = nlmsg_data(message);
	struct nlattr *entry;
	int left;

	if (!nlmsg_valid_hdr(message, sizeof(*header)) || header->ifindex != search->ifindex)
		return NL_OK;
	nlmsg_for_each_attr(entry, message, sizeof(*header), left)
	{
		if (nla_type(entry) == BRIDGE_VLANDB_ENTRY)
			match_vlan_entry(entry, search);
	}
	return NL_OK;
}

bool bridge_find_vlan(struct nl_sock *netlink, unsigned ifindex, int id, struct bridge_vlan *vlan)
{
	struct br_vlan_msg header = {.family = AF_BRIDGE, .ifindex = ifindex};
	struct vlan_search search = {.ifindex = ifindex, .id = id, .vlan = vlan};

	return netlink_dump(netlink, make_request(RTM_GETVLAN, NLM_F_DUMP, &header, sizeof(header)),
			    match_vlans, &search) &&
	       search.found;
}

/* A permanent entry is one of the machine's own addresses. */
static int read_port(struct nl_msg *reply, void *port)
{
	struct nlmsghdr *message = nlmsg_hdr(reply);
	const struct ndmsg *entry = nlmsg_data(message);

	if (nlmsg_valid_hdr(message, sizeof(*entry)) &&
	    entry->ndm_state & (NUD_REACHABLE | NUD_NOARP))
		*(unsigned *)port = entry->ndm_ifindex;
	return NL_OK;
}

unsigned bridge_find_port(struct nl_sock *netlink, unsigned bridge, const uint8_t mac[ETH_ALEN],
			  uint16_t vlan_id)
{
	struct ndmsg header = {.ndm_family = AF_BRIDGE};
	struct nl_msg *request = make_request(RTM_GETNEIGH, 0, &header, sizeof(header));
	unsigned port = 0;

	if (request && nla_put_u32(request, NDA_MASTER, bridge) == 0 &&
	    nla_put(request, NDA_LLADDR, ETH_ALEN, mac) == 0 &&
	    (!vlan_id || nla_put_u16(request, NDA_VLAN, vlan_id) == 0))
		netlink_dump(netlink, request, read_port, &port);
	else
		nlmsg_free(request);
	return port;
}
