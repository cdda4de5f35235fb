/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/nic/ntuple_rule.h"

#include <errno.h>
#include <linux/ethtool.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#define MAPPED_PREFIX_SIZE 12

static bool is_ipv4(const struct flow_key *key)
{
	static const uint8_t prefix[MAPPED_PREFIX_SIZE] = {[10] = 0xff, [11] = 0xff};

	return !memcmp(key->peer_address, prefix, sizeof(prefix));
}

/* The addresses and ports come first, and the traffic class after them is left open. */
static size_t tuple_size(const struct ethtool_rx_flow_spec *spec)
{
	return spec->flow_type == TCP_V4_FLOW ? offsetof(struct ethtool_tcpip4_spec, tos)
					      : offsetof(struct ethtool_tcpip6_spec, tclass);
}

static void describe(struct ethtool_rx_flow_spec *spec, const struct ntuple_rule *rule)
{
	const struct flow_key *key = &rule->key;

	memset(spec, 0, sizeof(*spec));
	if (is_ipv4(key)) {
		struct ethtool_tcpip4_spec *tuple = &spec->h_u.tcp_ip4_spec;

		spec->flow_type = TCP_V4_FLOW;
		memcpy(&tuple->ip4src, key->peer_address + MAPPED_PREFIX_SIZE, sizeof(__be32));
		memcpy(&tuple->ip4dst, key->local_address + MAPPED_PREFIX_SIZE, sizeof(__be32));
		tuple->psrc = htons(key->peer_port);
		tuple->pdst = htons(key->local_port);
	} else {
		struct ethtool_tcpip6_spec *tuple = &spec->h_u.tcp_ip6_spec;

		spec->flow_type = TCP_V6_FLOW;
		memcpy(tuple->ip6src, key->peer_address, sizeof(tuple->ip6src));
		memcpy(tuple->ip6dst, key->local_address, sizeof(tuple->ip6dst));
		tuple->psrc = htons(key->peer_port);
		tuple->pdst = htons(key->local_port);
	}
	/* A set bit must match: the opposite of the masks on ethtool's command line. */
	memset(&spec->m_u, 0xff, tuple_size(spec));
	spec->ring_cookie = rule->queue;
	spec->location = rule->slot;
}

static int count_rules(const struct nic *nic, struct ethtool_rxnfc *count)
{
	*count = (struct ethtool_rxnfc){.cmd = ETHTOOL_GRXCLSRLCNT};
	return nic_ethtool(nic, count);
}

/* The caller frees `*list`, after a failure too. */
static int list_slots(const struct nic *nic, uint32_t count, struct ethtool_rxnfc **list)
{
	/* The list has the exact size, because mlx5 fails if it cannot fill it. */
	*list = calloc(1, sizeof(**list) + count * sizeof((*list)->rule_locs[0]));
	if (!*list)
		return -ENOMEM;
	(*list)->cmd = ETHTOOL_GRXCLSRLALL;
	(*list)->rule_cnt = count;

	int result = nic_ethtool(nic, *list);

	return result == -EMSGSIZE ? -EAGAIN : result; /* a rule was added since the count */
}

static int descending(const void *left, const void *right)
{
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

	return (a < b) - (a > b);
}

static int last_free_slot(struct ethtool_rxnfc *list, uint32_t table_size, uint32_t *slot)
{
	uint32_t end = table_size;

	qsort(list->rule_locs, list->rule_cnt, sizeof(list->rule_locs[0]), descending);
	for (uint32_t i = 0; i < list->rule_cnt && end; i++)
		if (list->rule_locs[i] == end - 1)
			end--;
	*slot = end - 1;
	return end ? 0 : -ENOSPC;
}

int ntuple_rule_pick_slot(const struct nic *nic, struct ntuple_rule *rule)
{
	struct ethtool_rxnfc count, *list;
	int result = count_rules(nic, &count);

	rule->slot = RX_CLS_LOC_ANY;
	if (result < 0 || count.data & RX_CLS_LOC_SPECIAL)
		return result;
	result = list_slots(nic, count.rule_cnt, &list);
	if (result == 0)
		result = last_free_slot(list, list->data ? list->data : count.data, &rule->slot);
	free(list);
	return result;
}

int ntuple_rule_insert(const struct nic *nic, struct ntuple_rule *rule)
{
	struct ethtool_rxnfc request = {.cmd = ETHTOOL_SRXCLSRLINS};

	describe(&request.fs, rule);

	int result = nic_ethtool(nic, &request);

	if (result == 0)
		rule->slot = request.fs.location;
	return result;
}

static int compare_slot(const struct nic *nic, const struct ntuple_rule *rule, uint32_t slot)
{
	struct ethtool_rxnfc request = {.cmd = ETHTOOL_GRXCLSRULE, .fs.location = slot};
	const struct ethtool_rx_flow_spec *found = &request.fs;
	struct ethtool_rx_flow_spec ours;
	int result = nic_ethtool(nic, &request);

	/* Drivers differ on how to say that a slot is empty, or that filters were switched off. */
	if (result == -EINVAL || result == -EOPNOTSUPP || result == -ENODEV)
		return -ENOENT;
	if (result < 0)
		return result;
	describe(&ours, rule);
	/* ixgbe reports FLOW_EXT on every rule. */
	if ((found->flow_type & ~FLOW_EXT) != ours.flow_type ||
	    memcmp(&found->h_u, &ours.h_u, tuple_size(&ours)) != 0 ||
	    memcmp(&found->m_u, &ours.m_u, tuple_size(&ours)) != 0)
		return -ENOENT;
	return found->ring_cookie == ours.ring_cookie ? 0 : -EEXIST;
}

static int search_slots(const struct nic *nic, const struct ethtool_rxnfc *list,
			struct ntuple_rule *rule)
{
	for (uint32_t i = 0; i < list->rule_cnt; i++) {
		int result = compare_slot(nic, rule, list->rule_locs[i]);

		if (result == 0)
			rule->slot = list->rule_locs[i];
		if (result != -ENOENT)
			return result;
	}
	return -ENOENT;
}

int ntuple_rule_find(const struct nic *nic, struct ntuple_rule *rule)
{
	struct ethtool_rxnfc count, *list;

	if (rule->slot != RX_CLS_LOC_ANY)
		return compare_slot(nic, rule, rule->slot);

	int result = count_rules(nic, &count);

	if (result < 0)
		return result == -EOPNOTSUPP || result == -ENODEV ? -ENOENT : result;
	result = list_slots(nic, count.rule_cnt, &list);
	if (result == 0)
		result = search_slots(nic, list, rule);
	free(list);
	return result;
}

int ntuple_rule_delete(const struct nic *nic, const struct ntuple_rule *rule)
{
	struct ethtool_rxnfc request = {.cmd = ETHTOOL_SRXCLSRLDEL, .fs.location = rule->slot};

	return nic_ethtool(nic, &request);
}
