/* SPDX-License-Identifier: BSD-3-Clause */
/* What nvmf_create_transport sets for RDMA. */
#pragma once

#include "nvme/target/queue.h"

struct rdma_options {
	struct target_limits limits;
	uint32_t max_srq_depth;
	bool no_srq;
	bool trusts_iwarp_hosts;
};

extern const struct rdma_options rdma_default_options;

/* Brings options whose limits have been checked within what can be served, and logs each change. */
void rdma_options_adjust(struct rdma_options *options);
