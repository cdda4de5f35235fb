/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/nic_set.h"

#include "daemon/net/bond.h"
#include "daemon/net/route.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define UPLINK_TYPES (1U << LINK_NIC | 1U << LINK_VLAN | 1U << LINK_BOND)

struct search {
	struct nl_sock *netlink;
	struct nic_set *set;
	bool has_failed;
};

/* Notes a failure that says nothing about the device. */
static bool succeeds(struct search *search, int result)
{
	search->has_failed |= result < 0 && result != -ENODEV;
	return result >= 0;
}

bool nic_set_has(const struct nic_set *set, const char *name)
{
	for (unsigned i = 0; i < set->count; i++)
		if (!strcmp(set->nics[i].name, name))
			return true;
	return false;
}

static void add(struct search *search, const char *name, unsigned ifindex)
{
	struct nic_set *set = search->set;

	for (unsigned i = 0; i < set->count; i++)
		if (ifindex && set->nics[i].ifindex == ifindex)
			return;
	if (set->count < XDP_MAX_INTERFACES) {
		snprintf(set->nics[set->count].name, NIC_SET_NAME_SIZE, "%s", name);
		set->nics[set->count++].ifindex = ifindex;
	} else if (!*set->left_out) {
		snprintf(set->left_out, sizeof(set->left_out), "%s", name);
	}
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than LINK_MAX_DEPTH. */
static void add_beneath(struct search *search, const struct link *link, bool is_bridged,
			unsigned depth)
{
	struct link lower[LINK_MAX_LOWER];
	int count = 0;

	if (depth == LINK_MAX_DEPTH || !link->is_ethernet)
		return;
	is_bridged |= link->type == LINK_BRIDGE;
	if (link->type == LINK_NIC || (link->type == LINK_VIRTUAL && !is_bridged))
		add(search, link->name, link->ifindex);
	else if (link->type == LINK_VLAN)
		count = link_get(search->netlink, link->vlan.parent, lower) ?: 1;
	else if (link->type == LINK_BOND || link->type == LINK_BRIDGE)
		count = link_list_lower(search->netlink, link->ifindex,
					is_bridged ? UPLINK_TYPES : ~0U, lower);
	succeeds(search, count);
	for (int i = 0; i < count; i++)
		add_beneath(search, &lower[i], is_bridged, depth + 1);
}

/* Returns the ifindex of a device that stands for others, or else 0. */
static unsigned add_named(struct search *search, const char *name, char bond[IF_NAMESIZE])
{
	struct link link, master;

	if (!search->netlink || !succeeds(search, link_get_by_name(search->netlink, name, &link))) {
		add(search, name, 0);
		return 0;
	}
	if (succeeds(search, link_get(search->netlink, link.master, &master)) &&
	    master.type == LINK_BOND)
		memcpy(bond, master.name, IF_NAMESIZE);
	if (link_carries_own_frames(&link)) {
		add(search, name, link.ifindex);
		return 0;
	}
	add_beneath(search, &link, false, 0);
	return link.ifindex;
}

static bool has_nic_beneath(const struct search *search, unsigned upper)
{
	for (unsigned i = 0; i < search->set->count; i++)
		if (link_lies_on(search->netlink, upper, search->set->nics[i].ifindex))
			return true;
	return false;
}

bool nic_set_update(struct nic_set *set, const char *const *names, unsigned count)
{
	struct search search = {.netlink = count ? route_open() : NULL, .set = set};
	unsigned uppers[XDP_MAX_INTERFACES];
	struct link bond;

	set->count = 0;
	*set->left_out = '\0';
	for (unsigned i = 0; i < count; i++)
		uppers[i] = add_named(&search, names[i], set->bonds[i]);
	for (unsigned i = 0; search.netlink && i < count; i++)
		if (*set->bonds[i] &&
		    succeeds(&search, link_get_by_name(search.netlink, set->bonds[i], &bond)) &&
		    bond.type == LINK_BOND)
			add_beneath(&search, &bond, false, 0);
	/* Last, because a bridge's only port may come by a name of its own. */
	for (unsigned i = 0; i < count; i++)
		if (uppers[i] && !has_nic_beneath(&search, uppers[i]))
			add(&search, names[i], uppers[i]);
	route_close(search.netlink);
	return (search.netlink || !count) && !search.has_failed;
}

bool nic_role_read(struct nl_sock *netlink, unsigned ifindex, struct nic_role *role)
{
	struct link link, master;
	int result = link_get(netlink, ifindex, &link) ?: link_get(netlink, link.master, &master);

	*role = (struct nic_role){0};
	if (result == 0 && (master.type == LINK_BOND || master.type == LINK_BRIDGE))
		memcpy(role->master, master.name, sizeof(role->master));
	if (result == 0 && master.type == LINK_BOND) {
		role->bond = master.ifindex;
		role->is_idle = !bond_sends_on(&master, &link);
		role->is_ignored = !bond_receives_on(&master, &link);
		role->is_standby = role->is_ignored && bond_is_active_backup(&master);
		link = master;
		result = link_get(netlink, link.master, &master);
	}
	if (result == 0 && master.type == LINK_BRIDGE) {
		role->bridge = master.ifindex;
		role->is_idle |= !link.port.is_forwarding;
		role->is_ignored |= !link.port.is_forwarding;
		role->is_standby &= link.port.is_forwarding;
	}
	return result == 0 || result == -ENODEV;
}

bool nic_role_equals(const struct nic_role *one, const struct nic_role *other)
{
	return one->bond == other->bond && one->bridge == other->bridge &&
	       one->is_idle == other->is_idle && one->is_ignored == other->is_ignored &&
	       one->is_standby == other->is_standby && !strcmp(one->master, other->master);
}

unsigned nic_find_master(unsigned ifindex)
{
	struct nl_sock *netlink = route_open();
	struct link link, master;
	bool has_one = netlink && link_get(netlink, ifindex, &link) == 0 &&
		       link_get(netlink, link.master, &master) == 0 &&
		       (!strcmp(master.kind, "bond") || master.type == LINK_BRIDGE);

	route_close(netlink);
	return has_one ? master.ifindex : 0;
}
