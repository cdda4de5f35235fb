/* SPDX-License-Identifier: BSD-3-Clause */
/* How large things may be, and how often the timers run. */
#pragma once

#include "nvmfx/nvme_wire.h"

#include <netinet/in.h>

#define TARGET_NQN_SIZE (NVMF_NQN_SIZE + 1)
#define TARGET_IP_SIZE (INET6_ADDRSTRLEN + 16) /* with room for %interface */

#define TARGET_MAX_SUBSYSTEMS 16384
#define TARGET_DEFAULT_MAX_NAMESPACES 1024
#define TARGET_MAX_NAMESPACES 65536 /* this and the next two: in one subsystem */
#define TARGET_MAX_ALLOWED_HOSTS 4096
#define TARGET_MAX_LISTENERS 256
#define TARGET_MAX_REFERRALS 1024
#define TARGET_MAX_CNTLID 0xffef
#define TARGET_LINUX_ANA_GROUPS 128

#define TARGET_TICK_MS 100
#define KEEP_ALIVE_GRANULARITY_MS 100
#define TARGET_BOUNCE_MEMORY_SIZE (2 * MIB) /* of each worker */

/* What a transport offers. Fixed for its lifetime. */
struct target_limits {
	uint32_t max_queue_depth; /* entries in an I/O queue */
	uint32_t max_admin_queue_depth;
	uint32_t max_io_queues; /* per controller */
	uint32_t in_capsule_data_size;
	uint32_t max_io_size; /* a power of two, from 8 KiB to BDEV_MAX_IO_SIZE */
	uint32_t abort_timeout_sec;
	uint32_t min_keep_alive_ms;    /* a shorter timeout, other than 0, is raised to this */
	uint8_t max_keyed_descriptors; /* in one command; 0 where SGLs have no keys */
};
