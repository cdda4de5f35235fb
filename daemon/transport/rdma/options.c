/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/rdma/options.h"

#include "daemon/transport/limits.h"
#include "daemon/transport/rdma/sgl.h"

#define MIN_SRQ_DEPTH 16

const struct rdma_options rdma_default_options = {
	.limits.max_queue_depth = 128,
	.limits.max_admin_queue_depth = 128,
	.limits.max_io_queues = 127,
	.limits.in_capsule_data_size = 4 * KIB,
	.limits.max_io_size = 128 * KIB,
	.limits.abort_timeout_sec = 1,
	.limits.max_keyed_descriptors = RDMA_MAX_SEGMENTS,
	.max_srq_depth = 1024,
};

void rdma_options_adjust(struct rdma_options *options)
{
	struct target_limits *limits = &options->limits;

	limits_adjust(limits, &rdma_default_options.limits, "RDMA");
	/* A list of descriptors travels in the capsule. */
	limits_replace(
		"RDMA", "in_capsule_data_size", &limits->in_capsule_data_size,
		MAX(limits->in_capsule_data_size, RDMA_MAX_SEGMENTS * sizeof(struct nvme_sgl)));
	limits_replace("RDMA", "max_srq_depth", &options->max_srq_depth,
		       MAX(options->max_srq_depth, MIN_SRQ_DEPTH));
}
