/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/device.h"

#include "daemon/net/route.h"
#include "daemon/net/xdp/compat.h"
#include "daemon/nic/nic.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/ethtool.h>
#include <net/if_arp.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/link/vlan.h>
#include <netlink/route/link/vrf.h>
#include <string.h>
#include <unistd.h>

bool xdp_kernel_has_multi_buffer(void)
{
	/* The kernel checks the flags before it finds that interface 0 does not exist. */
	struct sockaddr_xdp address = {.sxdp_family = AF_XDP, .sxdp_flags = XDP_USE_SG};
	int fd = socket(AF_XDP, SOCK_RAW | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return false;

	bool known = bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 && errno == ENODEV;

	close(fd);
	return known;
}

static bool is_virtual_driver(const char *driver)
{
	return !strcmp(driver, "veth") || !strcmp(driver, "tun") || !strcmp(driver, "virtio_net");
}

static bool is_active(const struct nic *nic, const char *name)
{
	struct nic_feature feature;

	return nic_get_feature(nic, name, &feature) == 0 && feature.active;
}

static void read_driver(const struct nic *nic, struct xdp_device *device)
{
	struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
	struct ethtool_ringparam rings = {.cmd = ETHTOOL_GRINGPARAM};
	struct ethtool_channels channels = {.cmd = ETHTOOL_GCHANNELS};
	LIBBPF_OPTS(bpf_xdp_query_opts, attached);

	if (nic_ethtool(nic, &driver) == 0)
		snprintf(device->driver, sizeof(device->driver), "%s", driver.driver);
	if (nic_ethtool(nic, &rings) == 0)
		device->ring_size = rings.rx_pending;
	if (nic_ethtool(nic, &channels) == 0)
		device->max_queue_count = channels.max_combined ?: channels.max_rx;
	device->queue_count = nic_receive_queues(nic);
	device->is_virtual = is_virtual_driver(device->driver);
	device->coalesces = is_active(nic, "rx-lro") || is_active(nic, "rx-gro-hw");
	device->has_program = bpf_xdp_query(nic->ifindex, 0, &attached) == 0 &&
			      (attached.drv_prog_id || attached.skb_prog_id);
	device->has_features = xdp_features_query(nic->ifindex, &device->features) == 0;
}

/* Whether `link` is the device, or a VLAN above it. */
static bool lies_on(struct nl_cache *links, struct rtnl_link *link, unsigned ifindex)
{
	if ((unsigned)rtnl_link_get_ifindex(link) == ifindex)
		return true;
	nl_object_get(OBJ_CAST(link));
	for (unsigned tags = 0; link && tags < FRAME_MAX_VLAN_TAGS && rtnl_link_is_vlan(link);
	     tags++) {
		unsigned parent = rtnl_link_get_link(link);

		rtnl_link_put(link);
		if (parent == ifindex)
			return true;
		link = rtnl_link_get(links, parent);
	}
	rtnl_link_put(link);
	return false;
}

bool xdp_device_has_address(const struct xdp_device *device)
{
	struct nl_sock *netlink = route_open();
	struct nl_cache *links = NULL, *addresses = NULL;
	bool found = false;

	if (netlink && rtnl_link_alloc_cache(netlink, AF_UNSPEC, &links) == 0)
		rtnl_addr_alloc_cache(netlink, &addresses);
	for (struct nl_object *each = addresses ? nl_cache_get_first(addresses) : NULL;
	     each && !found; each = nl_cache_get_next(each)) {
		struct rtnl_addr *address = (struct rtnl_addr *)each;
		struct rtnl_link *link = rtnl_link_get(links, rtnl_addr_get_ifindex(address));
		bool is_link_local = rtnl_addr_get_family(address) == AF_INET6 &&
				     rtnl_addr_get_scope(address) == RT_SCOPE_LINK;

		found = link && !is_link_local && lies_on(links, link, device->ifindex);
		rtnl_link_put(link);
	}
	nl_cache_free(addresses);
	nl_cache_free(links);
	route_close(netlink);
	return found;
}

/*
 * Notes a master only if it takes all traffic. A VRF does not, nor a bridge whose port has a VLAN.
 */
static void read_master(struct nl_sock *netlink, int ifindex, struct xdp_device *device)
{
	struct rtnl_link *master;

	if (rtnl_link_get_kernel(netlink, ifindex, NULL, &master) < 0)
		return;
	if (!rtnl_link_is_vrf(master) && !xdp_device_has_address(device))
		snprintf(device->master, sizeof(device->master), "%s", rtnl_link_get_name(master));
	rtnl_link_put(master);
}

static int read_link(unsigned ifindex, struct xdp_device *device)
{
	struct nl_sock *netlink = route_open();
	struct rtnl_link *link = NULL;
	int result = netlink ? rtnl_link_get_kernel(netlink, ifindex, NULL, &link) : -NLE_NOMEM;

	if (result == 0) {
		device->ifindex = ifindex;
		device->is_ethernet = rtnl_link_get_arptype(link) == ARPHRD_ETHER;
		device->is_up = rtnl_link_get_flags(link) & IFF_UP;
		device->mtu = rtnl_link_get_mtu(link);
		snprintf(device->kind, sizeof(device->kind), "%s", rtnl_link_get_type(link) ?: "");
		if (rtnl_link_is_vlan(link))
			if_indextoname(rtnl_link_get_link(link), device->parent);
		if (rtnl_link_get_master(link))
			read_master(netlink, rtnl_link_get_master(link), device);
		rtnl_link_put(link);
	}
	route_close(netlink);
	if (result == -NLE_NODEV || result == -NLE_OBJ_NOTFOUND)
		return -ENODEV;
	return result < 0 ? -EIO : 0;
}

int xdp_device_probe(struct xdp_device *device, const char *name, struct error *error)
{
	struct nic nic;
	int result = nic_open(&nic, NIC_SYSTEM_ROOT, name);

	*device = (struct xdp_device){0};
	snprintf(device->name, sizeof(device->name), "%s", name);
	if (result == 0)
		result = read_link(nic.ifindex, device);
	if (result == 0)
		read_driver(&nic, device);
	nic_close(&nic);
	if (result == -ENODEV)
		return error_set(error, result, "%s: no such interface; `ip link` lists them",
				 name);
	if (result < 0)
		return error_set(error, result, "%s: cannot ask the kernel about it: %s", name,
				 strerror(-result));
	return 0;
}
