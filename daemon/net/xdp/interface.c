/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/interface.h"

#include "daemon/net/xdp/compat.h"
#include "daemon/nic/nic.h"

#include <errno.h>
#include <linux/bpf.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if_arp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define LINK_HEADERS_SIZE (ETH_HLEN + 2 * 4) /* with two VLAN tags */

unsigned xdp_frame_mtu(uint32_t frame_size)
{
	return frame_size - XDP_PACKET_HEADROOM - LINK_HEADERS_SIZE;
}

bool xdp_kernel_has_multi_buffer(void)
{
	/* The kernel checks the flags first, and only then finds that interface 0 does not exist.
	 */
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

static int probe(const struct nic *nic, struct xdp_interface *interface, struct error *error)
{
	struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
	struct ethtool_ringparam rings = {.cmd = ETHTOOL_GRINGPARAM};
	struct ifreq request = {0};

	if (nic_ioctl(nic, SIOCGIFHWADDR, &request) < 0 ||
	    request.ifr_hwaddr.sa_family != ARPHRD_ETHER)
		return error_set(
			error, -EOPNOTSUPP,
			"%s: cannot use XDP: not an Ethernet interface; name another, or omit "
			"--iface to serve it through sockets",
			nic->name);

	int result = nic_ioctl(nic, SIOCGIFMTU, &request);

	if (result < 0)
		return error_set(error, result, "%s: cannot read the MTU: %s", nic->name,
				 strerror(-result));
	memcpy(interface->name, nic->name, sizeof(interface->name));
	interface->ifindex = nic->ifindex;
	interface->mtu = request.ifr_mtu;
	interface->queue_count = nic_receive_queues(nic);
	interface->is_virtual = nic_ethtool(nic, &driver) == 0 && is_virtual_driver(driver.driver);
	if (!interface->is_virtual && nic_ethtool(nic, &rings) == 0)
		interface->nic_ring_size = rings.rx_pending;
	return 0;
}

int xdp_interface_probe(struct xdp_interface *interface, const char *name, struct error *error)
{
	struct nic nic;
	int result = nic_open(&nic, NIC_SYSTEM_ROOT, name);

	*interface = (struct xdp_interface){.link_fd = -1};
	if (result == -ENODEV)
		return error_set(error, result, "%s: no such interface; `ip link` lists them",
				 name);
	if (result < 0)
		return error_set(error, result, "%s: cannot open a socket: %s", name,
				 strerror(-result));
	result = probe(&nic, interface, error);
	nic_close(&nic);
	return result;
}
