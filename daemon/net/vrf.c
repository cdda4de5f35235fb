/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/vrf.h"

#include "daemon/net/netlink.h"
#include "daemon/net/socket_option.h"

#include <netlink/route/link.h>
#include <string.h>
#include <unistd.h>

static int find_vrf(struct nl_sock *netlink, unsigned ifindex)
{
	struct rtnl_link *link;

	if (!netlink || !ifindex || rtnl_link_get_kernel(netlink, ifindex, NULL, &link) < 0)
		return 0;

	bool is_member = strcmp(rtnl_link_get_slave_type(link) ?: "", "vrf") == 0;
	int vrf = is_member ? rtnl_link_get_master(link) : 0;

	rtnl_link_put(link);
	return vrf;
}

static int vrf_of_new_sockets(void)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return 0;

	int vrf = get_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX);

	close(fd);
	return vrf;
}

const char *vrf_needed_for(unsigned ifindex, char name[IF_NAMESIZE])
{
	struct nl_sock *netlink = netlink_open(NETLINK_ROUTE);
	int vrf = find_vrf(netlink, ifindex);

	nl_socket_free(netlink);
	return vrf && vrf != vrf_of_new_sockets() && if_indextoname(vrf, name) ? name : "";
}
