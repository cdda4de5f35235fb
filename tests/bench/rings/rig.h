/* SPDX-License-Identifier: BSD-3-Clause */
/* The daemon's own worker, target and null device, with one lifted I/O queue, on one thread. */
#pragma once

#include "daemon/transport/tcp/connection.h"
#include "tests/bench/rings/nic.h"

#define RIG_DEPTH 128
#define RIG_IO_SIZE 4096
#define RIG_BLOCKS (1 << 18) /* of that size */
#define RIG_WINDOW_SCALE 7
#define RIG_TCP_IP_HEADERS 40

struct rig {
	struct worker workers[2]; /* the one that is measured, and the control thread's */
	struct memory_nic nic;
	struct target *target;
	struct nvme_tcp_connection admin, io;
};

/* Both directions of the I/O queue's connection start at sequence number 0. Exits on failure. */
void rig_start(struct rig *rig, unsigned mtu);

/* One pass of the worker's loop. */
void rig_pass(struct worker *worker);
