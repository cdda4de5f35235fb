/* SPDX-License-Identifier: BSD-3-Clause */
/* The daemon's own workers, target and null device. Each worker has a lifted I/O queue. */
#pragma once

#include "daemon/transport/tcp/connection.h"
#include "tests/bench/rings/nic.h"

#define RIG_MAX_WORKERS MEMORY_NIC_QUEUES
#define RIG_DEPTH 128
#define RIG_BLOCK_SIZE 4096
#define RIG_BLOCKS (1 << 18)
#define RIG_WINDOW_SCALE 7
#define RIG_TCP_IP_HEADERS 40

struct load {
	const char *name, *description;
	uint32_t size;
	unsigned batch; /* commands that arrive together */
	bool writes;
	bool has_data; /* the device completes a read as if it had filled the buffer by DMA */
};

struct rig {
	const struct load *load;
	struct worker workers[RIG_MAX_WORKERS + 1]; /* the control thread's follows the others */
	unsigned worker_count;
	struct memory_nic nic;
	struct target *target;
	struct nvme_tcp_connection *io[RIG_MAX_WORKERS]; /* of one controller */
};

/* Both directions of an I/O queue's connection start at sequence number 0. Exits on failure. */
void rig_start(struct rig *rig, const struct load *load, unsigned worker_count, unsigned mtu);

/* One pass of the worker's loop. count-instructions counts what this executes. */
void rig_pass(struct worker *worker);
