/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/device.h"

#include "daemon/net/route.h"
#include "daemon/net/xdp/compat.h"
#include "daemon/nic/nic.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/ethtool.h>
#include <netlink/route/addr.h>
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

bool xdp_device_has_address(const struct xdp_device *device)
{
	struct nl_sock *netlink = route_open();
	struct nl_cache *addresses = NULL;
	bool found = false;

	if (netlink)
		rtnl_addr_alloc_cache(netlink, &addresses);
	for (struct nl_object *each = addresses ? nl_cache_get_first(addresses) : NULL;
	     each && !found; each = nl_cache_get_next(each)) {
		struct rtnl_addr *address = (struct rtnl_addr *)each;
		bool is_link_local = rtnl_addr_get_family(address) == AF_INET6 &&
				     rtnl_addr_get_scope(address) == RT_SCOPE_LINK;

		found = !is_link_local &&
			link_lies_on(netlink, rtnl_addr_get_ifindex(address), device->ifindex);
	}
	nl_cache_free(addresses);
	route_close(netlink);
	return found;
}

/* A VRF does not take all of a device's traffic, nor does any master take that of a VLAN on it. */
static void read_master(struct nl_sock *netlink, unsigned ifindex, struct xdp_device *device)
{
	struct link master;

	if (link_get(netlink, ifindex, &master) < 0 || master.type != LINK_OTHER ||
	    !strcmp(master.kind, "vrf") || xdp_device_has_address(device))
		return;
	memcpy(device->master, master.name, sizeof(device->master));
	link_describe(&master, device->master_description);
}

static int read_link(unsigned ifindex, struct xdp_device *device)
{
	struct nl_sock *netlink = route_open();
	struct link link;
	int result = netlink ? link_get(netlink, ifindex, &link) : -EIO;

	if (result == 0) {
		device->ifindex = ifindex;
		device->is_ethernet = link.is_ethernet;
		device->is_up = link.is_up;
		device->mtu = link.mtu;
		device->type = link.type;
		link_describe(&link, device->description);
		read_master(netlink, link.master, device);
	}
	route_close(netlink);
	return result;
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
