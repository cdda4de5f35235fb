/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/interface.h"

#include "daemon/net/xdp/compat.h"

#include <errno.h>
#include <linux/bpf.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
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

static bool ask_ethtool(int fd, struct ifreq *request, void *command)
{
	request->ifr_data = command;
	return ioctl(fd, SIOCETHTOOL, request) == 0;
}

static bool is_virtual_driver(const char *driver)
{
	return !strcmp(driver, "veth") || !strcmp(driver, "tun") || !strcmp(driver, "virtio_net");
}

static int probe(int fd, struct xdp_interface *interface, struct error *error)
{
	struct ethtool_channels channels = {.cmd = ETHTOOL_GCHANNELS};
	struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
	struct ethtool_ringparam rings = {.cmd = ETHTOOL_GRINGPARAM};
	struct ifreq request = {0};

	memcpy(request.ifr_name, interface->name, sizeof(request.ifr_name));
	if (ioctl(fd, SIOCGIFHWADDR, &request) < 0 || request.ifr_hwaddr.sa_family != ARPHRD_ETHER)
		return error_set(
			error, -EOPNOTSUPP,
			"%s: cannot use XDP: not an Ethernet interface; name another, or omit "
			"--iface to serve it through sockets",
			interface->name);
	if (ioctl(fd, SIOCGIFMTU, &request) < 0)
		return error_set(error, -errno, "%s: cannot read the MTU: %s", interface->name,
				 strerror(errno));
	interface->mtu = request.ifr_mtu;
	interface->queue_count = 1;
	if (ask_ethtool(fd, &request, &channels))
		interface->queue_count = MAX(channels.rx_count + channels.combined_count, 1);
	interface->is_virtual =
		ask_ethtool(fd, &request, &driver) && is_virtual_driver(driver.driver);
	if (!interface->is_virtual && ask_ethtool(fd, &request, &rings))
		interface->nic_ring_size = rings.rx_pending;
	return 0;
}

int xdp_interface_probe(struct xdp_interface *interface, const char *name, struct error *error)
{
	*interface = (struct xdp_interface){.ifindex = if_nametoindex(name), .link_fd = -1};
	if (!interface->ifindex)
		return error_set(error, -ENODEV, "%s: no such interface; `ip link` lists them",
				 name);
	snprintf(interface->name, sizeof(interface->name), "%s", name);

	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return error_set(error, -errno, "%s: cannot open a socket: %s", name,
				 strerror(errno));

	int result = probe(fd, interface, error);

	close(fd);
	return result;
}
