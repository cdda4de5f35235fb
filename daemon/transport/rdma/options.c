/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/rdma/options.h"

#include "daemon/transport/limits.h"
#include "daemon/transport/rdma/sgl.h"

#define MIN_SRQ_DEPTH 16

const struct rdma_options rdma_default_options = {
	.limits = {DEFAULT_LIMITS, .in_capsule_data_size = 4 * KIB,
		   .max_keyed_descriptors = RDMA_MAX_SEGMENTS},
	.max_srq_depth = 1024,
};

void rdma_options_adjust(struct rdma_options *options)
{
	struct target_limits *limits = &options->limits;

	limits_adjust(limits, "RDMA");
	/* A list of descriptors travels in the capsule. */
	limits_replace(
		"RDMA", "in_capsule_data_size", &limits->in_capsule_data_size,
		MAX(limits->in_capsule_data_size, RDMA_MAX_SEGMENTS * sizeof(struct nvme_sgl)));
	limits_replace("RDMA", "max_srq_depth", &options->max_srq_depth,
		       MAX(options->max_srq_depth, MIN_SRQ_DEPTH));
}
