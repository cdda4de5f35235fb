/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/drivers.h"

#include "nvme/support/shell.h"

#include <errno.h>
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#define LINK_HEADERS_SIZE (ETH_HLEN + 2 * 4) /* with two VLAN tags */
#define MTU_IN_3_KIB 3046		     /* Intel's NICs take a buffer's size in whole KiB */
#define MTU_IN_PAGE 3498	  /* beside XDP's headroom and the kernel's list of fragments */
#define MTU_IN_FRAME 3814	  /* what the kernel allows for a large frame, where it checks */
#define MULTI_BUFFER_PAYLOAD 3456 /* of a large frame, in zero-copy mode */

/* Earlier kernels corrupt a zero-copy packet that spans frames, passed or not. */
#define FIRST_SAFE_MULTI_BUFFER "7.3.8"

#define LIFTED_ONLY_THROUGH                                                                        \
	"flows are lifted only through VLANs, bridges, and bonds in active-backup or 802.3ad mode"

struct driver {
	const char *name;
	unsigned native_mtu;	/* unless it says that it has multi-buffer */
	unsigned zero_copy_mtu; /* in one frame */
	bool chains_frames;	/* above that MTU it takes any jumbo frame, into several of ours */
	bool refuses_coalescing;
	bool needs_half_of_queues;
	bool sends_on_ring_per_cpu;
	bool is_virtio;
};

static const struct driver drivers[] = {
	{"igb", MTU_IN_3_KIB, .zero_copy_mtu = MTU_IN_3_KIB},
	{"igc", ETH_DATA_LEN, .zero_copy_mtu = ETH_DATA_LEN},
	{"ixgbe", MTU_IN_3_KIB, MTU_IN_3_KIB, .refuses_coalescing = true,
	 .sends_on_ring_per_cpu = true},
	{"i40e", MTU_IN_3_KIB, ETH_DATA_LEN, .chains_frames = true},
	{"ice", MTU_IN_3_KIB, ETH_DATA_LEN, .chains_frames = true, .sends_on_ring_per_cpu = true},
	{"mlx5_core", MTU_IN_PAGE, MTU_IN_FRAME, .refuses_coalescing = true},
	{"ena", MTU_IN_PAGE, MTU_IN_PAGE, .needs_half_of_queues = true},
	{"virtio_net", MTU_IN_PAGE, MTU_IN_FRAME, .is_virtio = true},
};

static const struct driver *driver_of(const struct xdp_device *device)
{
	static const struct driver other = {"", MTU_IN_PAGE, MTU_IN_3_KIB, .chains_frames = true};

	for (size_t i = 0; i < ARRAY_SIZE(drivers); i++)
		if (!strcmp(drivers[i].name, device->driver))
			return &drivers[i];
	return &other;
}

unsigned xdp_frame_mtu(uint32_t frame_size)
{
	return frame_size - XDP_PACKET_HEADROOM - LINK_HEADERS_SIZE;
}

void xdp_shortfall_set(struct xdp_shortfall *shortfall, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(shortfall->reason, sizeof(shortfall->reason), format, arguments);
	va_end(arguments);
	shortfall->command[0] = '\0';
}

/* The command is `program`, an interface's name, and the rest. */
PRINTF_LIKE(4)
static void advise(struct xdp_shortfall *shortfall, const char *program, const char *interface,
		   const char *format, ...)
{
	char word[SHELL_WORD_SIZE(IF_NAMESIZE)], rest[32];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(rest, sizeof(rest), format, arguments);
	va_end(arguments);
	snprintf(shortfall->command, sizeof(shortfall->command), "sudo %s %s %s", program,
		 shell_quote(word, sizeof(word), interface), rest);
}

/* Advises the MTU that every driver and every network supports. */
static void advise_lower_mtu(struct xdp_shortfall *shortfall, const struct xdp_device *device)
{
	advise(shortfall, "ip link set", device->name, "mtu %d", ETH_DATA_LEN);
}

bool xdp_find_device_obstacle(const struct xdp_device *device, struct xdp_shortfall *shortfall)
{
	if (!device->ifindex) {
		xdp_shortfall_set(shortfall, "there is no such interface now");
	} else if (!device->is_ethernet) {
		xdp_shortfall_set(shortfall, "it is not an Ethernet interface");
	} else if (device->type == LINK_BRIDGE) {
		xdp_shortfall_set(
			shortfall,
			"it is a bridge with no NIC among its ports; name a port that "
			"may lead to a local guest, such as a veth or a tap, with --iface");
	} else if (device->type == LINK_BOND || device->type == LINK_VLAN) {
		xdp_shortfall_set(shortfall,
				  "it is %s with no NIC beneath it that could lift flows",
				  device->description);
	} else if (device->type == LINK_OTHER) {
		xdp_shortfall_set(shortfall, "it is %s, and " LIFTED_ONLY_THROUGH,
				  device->description);
	} else if (*device->master) {
		xdp_shortfall_set(shortfall, "it is a port of %s, %s, and " LIFTED_ONLY_THROUGH,
				  device->master, device->master_description);
	} else if (!device->is_up) {
		xdp_shortfall_set(shortfall, "it is down");
		advise(shortfall, "ip link set", device->name, "up");
	} else {
		return false;
	}
	return true;
}

bool xdp_find_native_hazard(const struct xdp_device *device, struct xdp_shortfall *shortfall)
{
	if (!driver_of(device)->is_virtio || !device->has_features || device->features.multi_buffer)
		return false;
	/* The driver would take the program and never run it. */
	xdp_shortfall_set(shortfall, "native XDP needs mergeable receive buffers; have the "
				     "hypervisor offer them (QEMU: mrg_rxbuf=on)");
	return true;
}

bool xdp_find_native_obstacle(const struct xdp_device *device, struct xdp_shortfall *shortfall)
{
	const struct driver *driver = driver_of(device);
	unsigned half = device->max_queue_count / 2;

	if (xdp_find_native_hazard(device, shortfall))
		return true;
	if (driver->refuses_coalescing && device->coalesces) {
		xdp_shortfall_set(shortfall,
				  "the driver has no native XDP beside LRO or hardware GRO");
		advise(shortfall, "ethtool -K", device->name, "lro off rx-gro-hw off");
	} else if (driver->needs_half_of_queues && half && device->queue_count > half) {
		xdp_shortfall_set(shortfall,
				  "native XDP needs half of the driver's %u queues unused",
				  device->max_queue_count);
		advise(shortfall, "ethtool -L", device->name, "combined %u", half);
	} else if (device->has_features && !device->features.native) {
		xdp_shortfall_set(shortfall, "the driver has no native XDP");
	} else if (!device->features.multi_buffer && device->mtu > driver->native_mtu) {
		xdp_shortfall_set(shortfall, "the driver has no native XDP above MTU %u",
				  driver->native_mtu);
		advise_lower_mtu(shortfall, device);
	} else {
		return false;
	}
	return true;
}

void xdp_explain_native_refusal(const struct xdp_device *device, int result,
				struct xdp_shortfall *shortfall)
{
	if (xdp_find_native_obstacle(device, shortfall))
		return;
	xdp_shortfall_set(shortfall, "the driver refused native XDP (%s); `dmesg` may say why",
			  strerror(-result));
	/* XDP takes transmit rings of its own, out of those that the queues leave. */
	if ((result == -ENOMEM || result == -ENOSPC) && !device->is_virtual &&
	    device->queue_count > 1)
		advise(shortfall, "ethtool -L", device->name, "combined %u",
		       device->queue_count / 2);
}

bool xdp_may_fall_back_to_generic(const struct xdp_device *device)
{
	return device->is_virtual && !driver_of(device)->is_virtio;
}

bool xdp_prefers_generic(const struct xdp_device *device, bool kernel_has_multi_buffer)
{
	return !strcmp(device->driver, "veth") && kernel_has_multi_buffer &&
	       !device->features.zero_copy;
}

bool xdp_zero_copy_needs_multi_buffer(const struct xdp_device *device)
{
	return device->mtu > driver_of(device)->zero_copy_mtu;
}

static bool kernel_chains_frames_safely(void)
{
	struct utsname system;

	return uname(&system) == 0 && strverscmp(system.release, FIRST_SAFE_MULTI_BUFFER) >= 0;
}

bool xdp_find_zero_copy_hazard(const struct xdp_device *device, struct xdp_shortfall *shortfall)
{
	const struct driver *driver = driver_of(device);
	const struct xdp_features *features = &device->features;
	unsigned frames = howmany(device->mtu + LINK_HEADERS_SIZE, MULTI_BUFFER_PAYLOAD);

	if (!xdp_zero_copy_needs_multi_buffer(device))
		return false;
	if (device->has_features && !features->zero_copy) {
		xdp_explain_zero_copy_refusal(device, -EOPNOTSUPP, shortfall);
		return true;
	}
	if (!driver->chains_frames || features->zero_copy_frames < MAX(frames, 2))
		xdp_shortfall_set(shortfall, "the driver has no zero-copy above MTU %u",
				  driver->zero_copy_mtu);
	else if (!kernel_chains_frames_safely())
		xdp_shortfall_set(shortfall,
				  "above MTU %u, zero-copy corrupts packets before Linux %s",
				  driver->zero_copy_mtu, FIRST_SAFE_MULTI_BUFFER);
	else
		return false;
	advise_lower_mtu(shortfall, device);
	return true;
}

void xdp_explain_zero_copy_refusal(const struct xdp_device *device, int result,
				   struct xdp_shortfall *shortfall)
{
	if (result == -EOPNOTSUPP)
		xdp_shortfall_set(shortfall, "the driver has no zero-copy");
	else if (driver_of(device)->is_virtio && result == -EINVAL)
		xdp_shortfall_set(shortfall, "zero-copy needs the device to use DMA mappings; have "
					     "the hypervisor offer that (QEMU: iommu_platform=on)");
	else
		xdp_shortfall_set(shortfall, "the driver refused zero-copy (%s)",
				  strerror(-result));
}

/*
 * Intel's drivers restart a queue for each bind under a program, and ice drops the carrier each
 * time. But virtio-net keeps offloads that its zero-copy path cannot take until it has a program,
 * and ice sizes its buffers for several frames only when it has one.
 */
bool xdp_driver_attaches_first(const struct xdp_device *device)
{
	return driver_of(device)->is_virtio || xdp_zero_copy_needs_multi_buffer(device);
}

/*
 * virtio-net maps a static header for DMA. In a module that gives the address of unrelated memory,
 * and the device refuses every frame for as long as that memory is not zero.
 */
bool xdp_zero_copy_ring_is_unreliable(const struct xdp_device *device)
{
	return driver_of(device)->is_virtio;
}

/*
 * The queues that virtio-net adds for a program never send for AF_XDP. They are also removed with
 * the program, which would leave the driver with the freed frames of a daemon that was killed.
 */
unsigned xdp_zero_copy_queue_count(const struct xdp_device *device)
{
	unsigned cpus = get_nprocs_conf();

	return driver_of(device)->sends_on_ring_per_cpu ? MIN(device->queue_count, cpus)
							: device->queue_count;
}
