/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/filtering/ipsec.h"

#include "daemon/net/netlink.h"

#include <errno.h>
#include <linux/xfrm.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#define MAPPED_PREFIX_SIZE 12

struct ipsec_policy {
	struct xfrm_selector selector;
	bool is_inbound;
};

static int take_policy(struct nl_msg *message, void *context)
{
	struct ipsec_policies *all = context;
	struct nlmsghdr *header = nlmsg_hdr(message);
	struct xfrm_userpolicy_info policy;

	if (!nlmsg_valid_hdr(header, sizeof(policy)))
		return NL_SKIP;
	memcpy(&policy, nlmsg_data(header), sizeof(policy));

	bool acts = policy.action == XFRM_POLICY_BLOCK ||
		    nlmsg_find_attr(header, sizeof(policy), XFRMA_TMPL);

	/* A policy with an interface id applies only to routes through that tunnel interface. */
	if (!acts || policy.dir > XFRM_POLICY_OUT ||
	    nlmsg_find_attr(header, sizeof(policy), XFRMA_IF_ID))
		return NL_OK;

	struct ipsec_policy *more = reallocarray(all->policies, all->count + 1, sizeof(*more));

	if (more) {
		all->policies = more;
		more[all->count++] =
			(struct ipsec_policy){policy.sel, policy.dir == XFRM_POLICY_IN};
	}
	all->is_incomplete = all->is_incomplete || !more;
	return NL_OK;
}

void ipsec_policies_free(struct ipsec_policies *policies)
{
	free(policies->policies);
	*policies = (struct ipsec_policies){0};
}

void ipsec_policies_read(struct ipsec_policies *policies)
{
	ipsec_policies_free(policies);

	struct nl_sock *socket = netlink_open(NETLINK_XFRM);

	if (!socket)
		policies->is_incomplete = errno != EPROTONOSUPPORT;
	else if (!netlink_dump(socket, nlmsg_alloc_simple(XFRM_MSG_GETPOLICY, NLM_F_DUMP),
			       take_policy, policies))
		policies->is_incomplete = true;
	nl_socket_free(socket);
}

static bool has_prefix(const uint8_t *address, size_t size, const xfrm_address_t *prefix,
		       unsigned bits)
{
	const uint8_t *wanted = (const uint8_t *)prefix;

	for (unsigned bit = 0; bit < MIN(bits, 8 * size); bit++)
		if ((address[bit / 8] ^ wanted[bit / 8]) & 0x80 >> bit % 8)
			return false;
	return true;
}

/* For packets from the key's peer to its local end. */
static bool selects(const struct xfrm_selector *selector, const struct flow_key *key)
{
	struct in6_addr peer;

	memcpy(&peer, key->peer_address, sizeof(peer));

	size_t skip = IN6_IS_ADDR_V4MAPPED(&peer) ? MAPPED_PREFIX_SIZE : 0;
	size_t size = sizeof(peer) - skip;

	return selector->family == (skip ? AF_INET : AF_INET6) &&
	       (!selector->proto || selector->proto == IPPROTO_TCP) &&
	       !((htons(key->peer_port) ^ selector->sport) & selector->sport_mask) &&
	       !((htons(key->local_port) ^ selector->dport) & selector->dport_mask) &&
	       has_prefix(key->peer_address + skip, size, &selector->saddr,
			  selector->prefixlen_s) &&
	       has_prefix(key->local_address + skip, size, &selector->daddr, selector->prefixlen_d);
}

bool ipsec_policies_cover(const struct ipsec_policies *policies, const struct flow_key *key)
{
	const struct flow_key outbound = flow_key_reverse(key);

	for (size_t i = 0; i < policies->count; i++) {
		const struct ipsec_policy *policy = &policies->policies[i];

		if (selects(&policy->selector, policy->is_inbound ? key : &outbound))
			return true;
	}
	return policies->is_incomplete;
}
