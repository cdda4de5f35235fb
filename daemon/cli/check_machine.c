/* SPDX-License-Identifier: BSD-3-Clause */
/* What `nvmfxd check` says of the machine, and of the process that would run the daemon. */
#include "daemon/cli/check.h"

#include "daemon/net/xdp/drivers.h"
#include "daemon/net/xdp/queue_set.h"
#include "daemon/nic/interrupts.h"
#include "nvme/bdev/core/dma.h"
#include "nvme/support/parse.h"
#include "nvme/support/sysfs.h"

#include <glob.h>
#include <limits.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Enough for 100 Gbit/s at a round trip of a third of a millisecond. */
#define ENOUGH_SOCKET_BUFFER (4 * MIB)

static bool has_capability(unsigned capability)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

	return syscall(SYS_capget, &header, sets) == 0 &&
	       sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}

static void check_privileges(struct check *check)
{
	bool may_load = has_capability(CAP_SYS_ADMIN) ||
			(has_capability(CAP_BPF) && has_capability(CAP_PERFMON));

	if (may_load && has_capability(CAP_NET_ADMIN) && has_capability(CAP_NET_RAW)) {
		check_add(check, "privileges", VERDICT_OK, "enough for the fast path");
		return;
	}
	check_add(check, "privileges",
		  check->server->interface_count ? VERDICT_BLOCKED : VERDICT_LIMITED,
		  "--iface needs root, or CAP_BPF, CAP_PERFMON, CAP_NET_ADMIN and CAP_NET_RAW");
	check_advise(check, "sudo nvmfxd start ...");
}

static size_t frame_memory(const struct check *check)
{
	const struct server_options *server = check->server;
	size_t size = 0;

	for (unsigned i = 0; i < check->nics.count; i++) {
		struct queue_set set = {.worker_count = server->core_count, .near_count = 1};
		struct xdp_shortfall unused;
		struct xdp_device device;
		struct error error;

		if (xdp_device_probe(&device, check->nics.nics[i].name, &error) < 0 ||
		    xdp_find_device_obstacle(&device, &unused))
			continue;
		if (device.features.zero_copy && !xdp_find_zero_copy_hazard(&device, &unused))
			set.zero_copy_end = device.queue_count;
		set.may_map_pools = true;
		queue_set_plan(&set, &device, XDP_TRANSMIT_AUTO, true);
		size += queue_set_memory_size(&set);
	}
	return size;
}

static void check_locked_memory(struct check *check)
{
	size_t frames = frame_memory(check);
	size_t all = frames + check->server->core_count * WORKER_POOL_SIZE +
		     BDEV_DMA_SIZE(check->server->core_count);
	char have[SIZE_TEXT_SIZE], need[SIZE_TEXT_SIZE];
	struct rlimit limit = {0};

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (has_capability(CAP_IPC_LOCK) || limit.rlim_cur == RLIM_INFINITY) {
		check_add(check, "locked-memory", VERDICT_OK, "no limit");
		return;
	}
	format_size(limit.rlim_cur, have);
	if (limit.rlim_cur >= all) {
		check_add(check, "locked-memory", VERDICT_OK, "the limit is %s", have);
		return;
	}

	bool blocks = limit.rlim_cur < frames;

	check_add(check, "locked-memory", blocks ? VERDICT_BLOCKED : VERDICT_LIMITED,
		  "the limit is %s, and %s at least %s", have,
		  blocks ? "AF_XDP needs" : "a vfio: drive needs",
		  format_size(blocks ? frames : all, need));
	check_advise(check, "sudo prlimit --pid $$ --memlock=unlimited");
}

static void check_iommu(struct check *check)
{
	char path[PATH_MAX];
	glob_t groups = {0};

	snprintf(path, sizeof(path), "%s/sys/kernel/iommu_groups/*", check->root);
	glob(path, GLOB_NOSORT, NULL, &groups);
	snprintf(path, sizeof(path), "%s/sys/kernel", check->root);
	if (groups.gl_pathc) {
		check_add(check, "iommu", VERDICT_OK, "on, so vfio: drives can be used");
	} else if (access(path, X_OK) < 0) {
		check_add(check, "iommu", VERDICT_UNKNOWN, "cannot see /sys/kernel");
	} else {
		check_add(check, "iommu", VERDICT_LIMITED,
			  "off or absent; only vfio: drives need it (firmware: VT-d or AMD-Vi)");
		check_advise(check, "sudoedit /etc/default/grub && sudo update-grub  # add "
				    "intel_iommu=on iommu=pt, then reboot");
	}
	globfree(&groups);
}

static void check_irqbalance(struct check *check)
{
	int running = irqbalance_is_running(check->root);

	if (running < 0) {
		check_add(check, "irqbalance", VERDICT_UNKNOWN,
			  "cannot see other users' processes");
	} else if (running) {
		check_add(check, "irqbalance", VERDICT_LIMITED,
			  "running, and may move interrupts away from the workers");
		check_advise(check, "sudo systemctl disable --now irqbalance");
	} else {
		check_add(check, "irqbalance", VERDICT_OK, "not running");
	}
}

/* The daemon lets the kernel size its socket buffers, up to the sysctl's third number. */
static void check_socket_buffer(struct check *check, const char *item, const char *name)
{
	char line[128], size[SIZE_TEXT_SIZE], *next = line;

	if (sysfs_read(line, sizeof(line), "%s/proc/sys/net/ipv4/%s", check->root, name) < 0) {
		check_add(check, item, VERDICT_UNKNOWN, "cannot read net.ipv4.%s", name);
		return;
	}

	unsigned long least = strtoul(next, &next, 10);
	unsigned long initial = strtoul(next, &next, 10);
	unsigned long most = strtoul(next, &next, 10);

	check_add(check, item, most < ENOUGH_SOCKET_BUFFER ? VERDICT_LIMITED : VERDICT_OK,
		  "up to %s for each socket", format_size(most, size));
	if (most < ENOUGH_SOCKET_BUFFER)
		check_advise(check, "sudo sysctl -w net.ipv4.%s='%lu %lu %zu'", name, least,
			     initial, ENOUGH_SOCKET_BUFFER);
}

void check_machine(struct check *check)
{
	check->subject = "machine";
	check_privileges(check);
	check_locked_memory(check);
	check_iommu(check);
	check_irqbalance(check);
	check_socket_buffer(check, "receive-buffer", "tcp_rmem");
	check_socket_buffer(check, "send-buffer", "tcp_wmem");
}
