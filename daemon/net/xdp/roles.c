/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/roles.h"

#include "daemon/net/netlink.h"
#include "daemon/net/route.h"
#include "daemon/net/xdp/fast_path.h"

bool roles_update(struct fast_path *fast_path)
{
	bool has_changed = false;

	for (unsigned i = 0; i < fast_path->interface_count; i++) {
		struct xdp_interface *interface = &fast_path->interfaces[i];
		struct nic_role role;

		if (!nic_role_read(fast_path->roles.queries, interface->ifindex, &role) ||
		    nic_role_equals(&role, &interface->role))
			continue;
		interface->role = role;
		xdp_program_set_role(
			&fast_path->shared.program, i,
			(struct xdp_role){role.bond, role.is_ignored, role.is_standby});
		has_changed = true;
	}
	return has_changed;
}

static bool has_stacked_interface(const struct fast_path *fast_path)
{
	for (unsigned i = 0; i < fast_path->interface_count; i++)
		if (*fast_path->interfaces[i].role.master)
			return true;
	return false;
}

/* A probe notices the first bond or bridge, so a machine without any pays nothing here. */
static void links_changed(struct loop_watch *watch, uint32_t events)
{
	struct fast_path *fast_path = container_of(watch, struct fast_path, roles.watch);

	(void)events;
	netlink_drain(watch->fd, NLMSG_NOOP, NLMSG_NOOP);
	if (has_stacked_interface(fast_path) && roles_update(fast_path))
		fast_path->changed(fast_path->context);
}

bool roles_start(struct fast_path *fast_path)
{
	struct role_monitor *monitor = &fast_path->roles;

	monitor->queries = route_open();
	monitor->changes = monitor->queries ? route_open() : NULL;
	if (!monitor->changes)
		return false;
	monitor->watch = (struct loop_watch){nl_socket_get_fd(monitor->changes), links_changed};
	if (nl_socket_add_membership(monitor->changes, RTNLGRP_LINK) < 0 ||
	    loop_watch(&fast_path->control->loop, &monitor->watch, EPOLLIN) < 0)
		return false;
	roles_update(fast_path);
	return true;
}

void roles_stop(struct fast_path *fast_path)
{
	struct role_monitor *monitor = &fast_path->roles;

	if (monitor->changes)
		loop_unwatch(&fast_path->control->loop, &monitor->watch);
	route_close(monitor->changes);
	route_close(monitor->queries);
	*monitor = (struct role_monitor){0};
}
