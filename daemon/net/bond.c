/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/bond.h"

#include "nvme/support/sysfs.h"

#include <linux/if_bonding.h>
#include <netinet/in.h>
#include <string.h>

/*
 * A member without a carrier is left out at once. The bond goes on using it until its monitor
 * notices, but nothing that it sends there arrives.
 */
bool bond_is_active_backup(const struct link *bond)
{
	return bond->bond.mode == BOND_MODE_ACTIVEBACKUP;
}

bool bond_sends_on(const struct link *bond, const struct link *member)
{
	if (!member->has_carrier || !member->member.is_link_up || !member->member.is_active)
		return false;
	return bond_is_active_backup(bond) ? member->ifindex == bond->bond.active_member
					   : member->member.aggregator == bond->bond.aggregator;
}

bool bond_receives_on(const struct link *bond, const struct link *member)
{
	return member->member.is_active || bond->bond.all_members_receive;
}

/* Only sysfs has the order in which they joined. Any other order only picks another member. */
static void sort_as_joined(const struct link *bond, struct link *members, unsigned count)
{
	char names[LINK_MAX_LOWER * IF_NAMESIZE], *rest = names;
	unsigned sorted = 0;

	if (sysfs_read(names, sizeof(names), "/sys/class/net/%s/bonding/slaves", bond->name) < 0)
		return;
	for (const char *name; (name = strsep(&rest, " "));) {
		for (unsigned i = sorted; i < count; i++) {
			if (strcmp(members[i].name, name) != 0)
				continue;

			const struct link next = members[i];

			members[i] = members[sorted];
			members[sorted++] = next;
			break;
		}
	}
}

unsigned bond_list_senders(struct nl_sock *netlink, const struct link *bond,
			   struct link senders[LINK_MAX_LOWER])
{
	int members = bond->bond.mode == BOND_MODE_ACTIVEBACKUP
			      ? link_get(netlink, bond->bond.active_member, senders) == 0
			      : link_list_lower(netlink, bond->ifindex, ~0U, senders);
	unsigned count = 0;

	for (int i = 0; i < members; i++)
		if (bond_sends_on(bond, &senders[i]))
			senders[count++] = senders[i];
	if (count > 1)
		sort_as_joined(bond, senders, count);
	return count;
}

static uint32_t word_at(const void *bytes)
{
	uint32_t word;

	memcpy(&word, bytes, sizeof(word));
	return word;
}

/* The prefixes of two IPv4-mapped addresses cancel, so one sum serves both families. */
static uint32_t mix_in_addresses(uint32_t hash, const struct flow_key *key)
{
	for (size_t i = 0; i < sizeof(key->peer_address); i += sizeof(hash))
		hash ^= word_at(key->peer_address + i) ^ word_at(key->local_address + i);
	hash ^= hash >> 16;
	return hash ^ hash >> 8;
}

static uint32_t hash_vlan_and_source(const struct frame_route *frame)
{
	const uint8_t *mac = frame->local_mac;
	uint32_t vlan = frame->vlan_count ? frame->vlans[0].tci & VLAN_ID_MASK : 0;

	return vlan ^ (mac[0] ^ mac[3]) << 16 ^ (mac[1] ^ mac[4]) << 8 ^ (mac[2] ^ mac[5]);
}

uint32_t bond_hash(uint8_t policy, const struct flow_key *key, const struct frame_route *frame)
{
	static const uint8_t ipv4_prefix[12] = {[10] = 0xff, [11] = 0xff};
	const uint16_t ports[] = {htons(key->local_port), htons(key->peer_port)};
	bool is_ipv4 = memcmp(key->peer_address, ipv4_prefix, sizeof(ipv4_prefix)) == 0;
	uint32_t layer2 = frame->local_mac[ETH_ALEN - 1] ^ frame->next_hop_mac[ETH_ALEN - 1] ^
			  (is_ipv4 ? ETH_P_IP : ETH_P_IPV6);

	switch (policy) {
	case BOND_XMIT_POLICY_LAYER2:
		return layer2;
	case BOND_XMIT_POLICY_LAYER23:
	case BOND_XMIT_POLICY_ENCAP23:
		return mix_in_addresses(layer2, key);
	case BOND_XMIT_POLICY_VLAN_SRCMAC:
		return hash_vlan_and_source(frame);
	default:
		/* Under encap3+4 the kernel takes a socket's random hash, so any member is right.
		 */
		return mix_in_addresses(word_at(ports), key) >> 1;
	}
}
