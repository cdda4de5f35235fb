/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/neighbour.h"

#include "daemon/net/netlink.h"

#include <linux/if_ether.h>
#include <linux/neighbour.h>
#include <string.h>

#define USABLE_STATES                                                                              \
	(NUD_REACHABLE | NUD_STALE | NUD_DELAY | NUD_PROBE | NUD_PERMANENT | NUD_NOARP)

static struct nlmsghdr *ask_about(struct nl_sock *netlink, const struct next_hop *hop, int type,
				  int flags, uint8_t entry_flags)
{
	struct ndmsg header = {.ndm_family = hop->address.family,
			       .ndm_ifindex = hop->ifindex,
			       .ndm_flags = entry_flags};
	struct nl_msg *request = nlmsg_alloc_simple(type, NLM_F_REQUEST | flags);

	return netlink_ask(
		netlink, request,
		request && nlmsg_append(request, &header, sizeof(header), NLMSG_ALIGNTO) == 0 &&
			nla_put(request, NDA_DST, hop->address.size, hop->address.bytes) == 0);
}

/* NTF_USE would clear the flags of an entry that a routing daemon or the kernel looks after. */
static bool needs_probe(struct nlmsghdr *reply)
{
	const struct ndmsg *entry = nlmsg_data(reply);

	return entry->ndm_state == NUD_STALE && !(entry->ndm_flags & NTF_EXT_LEARNED) &&
	       !nlmsg_find_attr(reply, sizeof(*entry), NDA_FLAGS_EXT);
}

bool neighbour_use(struct nl_sock *netlink, const struct next_hop *hop, uint8_t *mac)
{
	struct nlmsghdr *reply = ask_about(netlink, hop, RTM_GETNEIGH, 0, 0);

	if (!reply)
		return false;

	const struct ndmsg *entry = nlmsg_data(reply);
	const struct nlattr *address = nlmsg_find_attr(reply, sizeof(*entry), NDA_LLADDR);
	bool found = address && nla_len(address) == ETH_ALEN && entry->ndm_state & USABLE_STATES;

	if (found)
		memcpy(mac, nla_data(address), ETH_ALEN);
	if (needs_probe(reply))
		free(ask_about(netlink, hop, RTM_NEWNEIGH, NLM_F_ACK, NTF_USE));
	free(reply);
	return found;
}
