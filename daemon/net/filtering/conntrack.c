/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/filtering/conntrack.h"

#include "daemon/net/netlink.h"

#include <linux/netfilter/nf_conntrack_tcp.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>

/* A message has a page of room, so the attributes here always fit. */

static void put_tuple(struct nl_msg *request, const struct endpoints *endpoints)
{
	const union socket_address *peer = &endpoints->peer, *local = &endpoints->local;
	struct nlattr *tuple = nla_nest_start(request, CTA_TUPLE_ORIG | NLA_F_NESTED);
	struct nlattr *part = nla_nest_start(request, CTA_TUPLE_IP | NLA_F_NESTED);

	if (peer->any.sa_family == AF_INET) {
		nla_put_u32(request, CTA_IP_V4_SRC, peer->v4.sin_addr.s_addr);
		nla_put_u32(request, CTA_IP_V4_DST, local->v4.sin_addr.s_addr);
	} else {
		nla_put(request, CTA_IP_V6_SRC, sizeof(struct in6_addr), &peer->v6.sin6_addr);
		nla_put(request, CTA_IP_V6_DST, sizeof(struct in6_addr), &local->v6.sin6_addr);
	}
	nla_nest_end(request, part);
	part = nla_nest_start(request, CTA_TUPLE_PROTO | NLA_F_NESTED);
	nla_put_u8(request, CTA_PROTO_NUM, IPPROTO_TCP);
	/* Both families keep the port in the same place. */
	nla_put_u16(request, CTA_PROTO_SRC_PORT, peer->v4.sin_port);
	nla_put_u16(request, CTA_PROTO_DST_PORT, local->v4.sin_port);
	nla_nest_end(request, part);
	nla_nest_end(request, tuple);
}

static void put_liberal_flags(struct nl_msg *request)
{
	const struct nf_ct_tcp_flags liberal = {IP_CT_TCP_FLAG_BE_LIBERAL,
						IP_CT_TCP_FLAG_BE_LIBERAL};
	struct nlattr *protocol = nla_nest_start(request, CTA_PROTOINFO | NLA_F_NESTED);
	struct nlattr *tcp = nla_nest_start(request, CTA_PROTOINFO_TCP | NLA_F_NESTED);

	nla_put(request, CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, sizeof(liberal), &liberal);
	nla_put(request, CTA_PROTOINFO_TCP_FLAGS_REPLY, sizeof(liberal), &liberal);
	nla_nest_end(request, tcp);
	nla_nest_end(request, protocol);
}

void conntrack_keep(struct nl_sock *socket, const struct endpoints *endpoints, uint32_t seconds)
{
	struct nl_msg *request =
		socket ? netlink_netfilter_request(NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_NEW,
						   NLM_F_ACK, endpoints->peer.any.sa_family)
		       : NULL;

	if (!request)
		return;
	put_tuple(request, endpoints);
	put_liberal_flags(request);
	nla_put_u32(request, CTA_TIMEOUT, htonl(seconds));
	nl_send_sync(socket, request);
}
