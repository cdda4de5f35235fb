/* SPDX-License-Identifier: BSD-3-Clause */
/* What the Fabrics transports share while they connect. */
#pragma once

#include "nvme/host/controller.h"

#include <netdb.h>

/* One attempt to reach a controller's address. */
struct host_dial {
	const struct nvmfx_controller *controller;
	uint64_t deadline;
	struct addrinfo *peers;
	struct addrinfo *source; /* NULL: the kernel chooses */
};

/* End it after a failure, too. */
int host_dial_begin(struct host_dial *dial, const struct nvmfx_controller *controller,
		    struct error *error);
void host_dial_end(struct host_dial *dial);

/* Returns 0 once `descriptor` is ready, or a positive errno. */
int host_dial_wait(const struct host_dial *dial, int descriptor, short events);

/* Explains a positive errno. */
int host_dial_fail(const struct host_dial *dial, int cause, struct error *error);

/* Each connects a queue below the NVMe layer. */
struct nvmfx_queue *host_tcp_open(const struct host_dial *dial, uint16_t id, uint16_t depth,
				  struct error *error);
struct nvmfx_queue *host_rdma_open(const struct host_dial *dial, uint16_t id, uint16_t depth,
				   struct error *error);
