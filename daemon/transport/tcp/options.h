/* SPDX-License-Identifier: BSD-3-Clause */
/* What nvmf_create_transport sets for TCP. */
#pragma once

#include "daemon/net/route_options.h"
#include "nvme/target/queue.h"

struct nvme_tcp_options {
	struct target_limits limits;
	bool c2h_success;
	uint32_t socket_priority;
	uint32_t dscp; /* or DSCP_OF_HOST */
};

extern const struct nvme_tcp_options nvme_tcp_default_options;

/* An error names the option as the RPC does. */
int nvme_tcp_options_check(const struct nvme_tcp_options *options, struct error *error);

/* Brings checked options within what can be served, as SPDK does, and logs each change. */
void nvme_tcp_options_adjust(struct nvme_tcp_options *options);
