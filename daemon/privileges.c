/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/privileges.h"

#include <errno.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BIT(capability) (1ULL << (capability))

/* RPC may at any time name a file, a drive, an RDMA device or a port. */
#define ALWAYS_KEPT                                                                                \
	(BIT(CAP_DAC_OVERRIDE) | BIT(CAP_DAC_READ_SEARCH) | BIT(CAP_CHOWN) | BIT(CAP_FOWNER) |     \
	 BIT(CAP_IPC_LOCK) | BIT(CAP_NET_BIND_SERVICE))

static uint64_t choose_kept(const struct privilege_needs *needs, uint64_t held)
{
	uint64_t kept = ALWAYS_KEPT;

	/*
	 * AF_XDP sockets are made while the daemon runs. Before Linux 6.5, even updating a map
	 * that is already open can need CAP_BPF or CAP_SYS_ADMIN.
	 */
	if (needs->fast_path)
		kept |= BIT(CAP_NET_ADMIN) | BIT(CAP_NET_RAW) |
			(held & BIT(CAP_BPF) ?: BIT(CAP_SYS_ADMIN));
	else if (needs->socket_priority)
		kept |= held & BIT(CAP_NET_RAW) ?: BIT(CAP_NET_ADMIN);
	return kept;
}

int privileges_drop(const struct privilege_needs *needs, struct error *error)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

	if (syscall(SYS_capget, &header, sets) < 0)
		return error_set(error, -errno, "cannot read its capabilities: %m; allow capget");

	uint64_t held = (uint64_t)sets[1].permitted << 32 | sets[0].permitted;
	uint64_t kept = choose_kept(needs, held);

	/* This fails without CAP_SETPCAP. Then no_new_privs stops an exec from regaining them. */
	for (unsigned capability = 0; capability < 8 * sizeof(kept); capability++)
		if (!(kept & BIT(capability)))
			prctl(PR_CAPBSET_DROP, capability, 0, 0, 0);
	for (unsigned i = 0; i < ARRAY_SIZE(sets); i++) {
		sets[i].permitted &= kept >> 32 * i;
		sets[i].effective &= kept >> 32 * i;
		sets[i].inheritable = 0;
	}
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
	    (held & ~kept && syscall(SYS_capset, &header, sets) < 0))
		return error_set(error, -errno,
				 "cannot drop its capabilities: %m; allow prctl and capset");
	return 0;
}

bool privileges_allow_socket_priority(pid_t process)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, process};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

	return syscall(SYS_capget, &header, sets) == 0 &&
	       sets[0].permitted & (BIT(CAP_NET_RAW) | BIT(CAP_NET_ADMIN));
}
