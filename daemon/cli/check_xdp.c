/* SPDX-License-Identifier: BSD-3-Clause */
/* What `nvmfxd check` says of an interface's XDP, without attaching or binding anything. */
#include "daemon/cli/check.h"

#include "daemon/net/engine/congestion.h"
#include "daemon/net/xdp/drivers.h"
#include "nvme/support/sysfs.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define OUR_PROGRAM "nvmfx_steer"
#define OLD_KERNEL "drivers do not say before Linux 6.3; `nvmfxd start` prints what it gets"

struct xdp_probe {
	struct xdp_device device;
	bool is_native;
	int socket_error; /* of opening an AF_XDP socket */
	const char *quoted_name;
};

static int try_xdp_socket(void)
{
	int fd = socket(AF_XDP, SOCK_RAW | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	close(fd);
	return 0;
}

static void add_shortfall(struct check *check, const char *item, enum verdict verdict,
			  const char *outcome, const struct xdp_shortfall *shortfall)
{
	check_add(check, item, verdict, "%s: %s", outcome, shortfall->reason);
	if (*shortfall->command)
		check_advise(check, "%s", shortfall->command);
}

static bool read_program_name(uint32_t id, struct bpf_prog_info *info)
{
	uint32_t size = sizeof(*info);
	int fd = bpf_prog_get_fd_by_id(id);

	if (fd < 0)
		return false;

	bool read = bpf_obj_get_info_by_fd(fd, info, &size) == 0;

	close(fd);
	return read;
}

static void check_program(struct check *check, const struct xdp_probe *probe)
{
	LIBBPF_OPTS(bpf_xdp_query_opts, attached);
	struct bpf_prog_info info = {0};
	int result = bpf_xdp_query(probe->device.ifindex, 0, &attached);
	uint32_t id = attached.drv_prog_id ?: attached.skb_prog_id;
	const char *mode = attached.drv_prog_id ? "native" : "generic";

	if (result < 0) {
		check_add(check, "xdp-program", VERDICT_UNKNOWN, "cannot ask: %s",
			  strerror(-result));
	} else if (!id) {
		check_add(check, "xdp-program", VERDICT_OK, "none is attached");
	} else if (!read_program_name(id, &info)) {
		check_add(check, "xdp-program", VERDICT_UNKNOWN,
			  "program %u is attached; only root can see whether it is nvmfxd's", id);
	} else if (!strcmp(info.name, OUR_PROGRAM)) {
		check_add(check, "xdp-program", VERDICT_OK, "nvmfxd is running here, in %s mode",
			  mode);
	} else {
		check_add(check, "xdp-program", VERDICT_BLOCKED,
			  "program %u (%s) is attached; stop its owner, or detach it", id,
			  info.name);
		check_advise(check, "sudo ip link set %s %s off", probe->quoted_name,
			     attached.drv_prog_id ? "xdpdrv" : "xdpgeneric");
	}
}

/* Returns false if the interface would get no XDP. */
static bool check_mode(struct check *check, struct xdp_probe *probe)
{
	const struct xdp_device *device = &probe->device;
	struct xdp_shortfall shortfall;

	if (probe->socket_error == -EAFNOSUPPORT) {
		check_add(check, "xdp-mode", VERDICT_BLOCKED,
			  "AF_XDP is not available; use a kernel with CONFIG_XDP_SOCKETS");
		return false;
	}
	if (xdp_find_device_obstacle(device, &shortfall)) {
		add_shortfall(check, "xdp-mode",
			      device->is_ethernet ? VERDICT_OFF : VERDICT_BLOCKED, "none",
			      &shortfall);
		return false;
	}
	if (!device->has_features) {
		check_add(check, "xdp-mode", VERDICT_UNKNOWN, OLD_KERNEL);
		return true;
	}
	/* Without the privilege to ask, assume a kernel that is new enough. */
	if (xdp_prefers_generic(device, probe->socket_error || xdp_kernel_has_multi_buffer())) {
		check_add(check, "xdp-mode", VERDICT_OK,
			  "generic, which leaves the peer its segmentation offload");
		return true;
	}
	probe->is_native = !xdp_find_native_obstacle(device, &shortfall);
	if (probe->is_native)
		check_add(check, "xdp-mode", VERDICT_OK, "native");
	else if (xdp_may_fall_back_to_generic(device))
		add_shortfall(check, "xdp-mode", VERDICT_LIMITED, "generic, which is slower",
			      &shortfall);
	else
		add_shortfall(check, "xdp-mode", VERDICT_OFF, "none", &shortfall);
	return probe->is_native || xdp_may_fall_back_to_generic(device);
}

static void check_zero_copy(struct check *check, const struct xdp_probe *probe)
{
	const struct xdp_device *device = &probe->device;
	struct xdp_shortfall shortfall;

	if (!device->has_features) {
		check_add(check, "zero-copy", VERDICT_UNKNOWN, OLD_KERNEL);
		return;
	}
	if (!device->features.zero_copy)
		xdp_explain_zero_copy_refusal(device, -EOPNOTSUPP, &shortfall);
	else if (!probe->is_native)
		xdp_shortfall_set(&shortfall, "zero-copy needs native XDP");
	else if (!xdp_find_zero_copy_hazard(device, &shortfall)) {
		check_add(check, "zero-copy", VERDICT_OK, "the driver has it");
		return;
	}
	add_shortfall(check, "zero-copy", VERDICT_LIMITED, "the kernel copies each frame",
		      &shortfall);
}

static void check_multi_buffer(struct check *check, const struct xdp_probe *probe)
{
	unsigned mtu = probe->device.mtu;

	if (mtu <= xdp_frame_mtu(XDP_LARGE_FRAME)) {
		check_add(check, "multi-buffer", VERDICT_OK, "not needed at MTU %u", mtu);
	} else if (probe->socket_error) {
		check_add(check, "multi-buffer", VERDICT_UNKNOWN,
			  "MTU %u needs it (Linux 6.6 or later); cannot ask the kernel: %s", mtu,
			  strerror(-probe->socket_error));
	} else if (!xdp_kernel_has_multi_buffer()) {
		check_add(check, "multi-buffer", VERDICT_BLOCKED,
			  "MTU %u needs it, and it needs Linux 6.6 or later", mtu);
		check_advise(check, "sudo ip link set %s mtu 1500", probe->quoted_name);
	} else {
		check_add(check, "multi-buffer", VERDICT_OK, "available, as MTU %u needs", mtu);
	}
}

static bool lacks_default_congestion_control(const struct check *check, char *name, size_t size)
{
	enum congestion_control control;

	return sysfs_read(name, size, "%s/proc/sys/net/ipv4/tcp_congestion_control", check->root) ==
		       0 &&
	       !congestion_control_find(name, &control);
}

/* Without an address, flows arrive elsewhere. A net.ipv4.tcp_ecn above 2 accepts Accurate ECN. */
static void check_flows(struct check *check, const struct xdp_probe *probe)
{
	char control[32], ecn[8];

	if (!xdp_device_has_address(&probe->device)) {
		check_add(check, "flows", VERDICT_OFF,
			  "neither it nor a VLAN, bond or bridge above it has an address");
		check_advise(check, "sudo ip address add ADDRESS/PREFIX dev %s",
			     probe->quoted_name);
	} else if (lacks_default_congestion_control(check, control, sizeof(control))) {
		check_add(check, "flows", VERDICT_OFF,
			  "stay on sockets with the congestion control %s, unless their route has "
			  "`congctl cubic`, reno, dctcp or bbr",
			  control);
		check_advise(check, "sudo sysctl net.ipv4.tcp_congestion_control=cubic");
	} else if (sysfs_read(ecn, sizeof(ecn), "%s/proc/sys/net/ipv4/tcp_ecn", check->root) == 0 &&
		   ecn[0] > '2') {
		check_add(check, "flows", VERDICT_OK,
			  "can be lifted, except from hosts that ask for Accurate ECN "
			  "(net.ipv4.tcp_ecn is %s)",
			  ecn);
	} else {
		check_add(check, "flows", VERDICT_OK, "can be lifted");
	}
}

bool check_xdp(struct check *check, const struct nic *nic, const char *quoted_name)
{
	struct xdp_probe probe = {.socket_error = try_xdp_socket(), .quoted_name = quoted_name};
	struct error error;

	if (xdp_device_probe(&probe.device, nic->name, &error) < 0) {
		check_add(check, "xdp-mode", VERDICT_BLOCKED, "%s", error.text);
		return false;
	}
	check_program(check, &probe);
	if (!check_mode(check, &probe))
		return false;
	check_zero_copy(check, &probe);
	check_multi_buffer(check, &probe);
	check_flows(check, &probe);
	return true;
}
