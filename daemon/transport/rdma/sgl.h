/* SPDX-License-Identifier: BSD-3-Clause */
/* Where a command's data is: in its capsule, or in keyed segments of the host's memory. */
#pragma once

#include "nvmfx/nvme_wire.h"
#include "nvmfx/util.h"

#define RDMA_MAX_SEGMENTS 16

struct rdma_segment {
	uint64_t address;
	uint32_t length, key;
};

struct rdma_sgl {
	uint32_t length;
	uint32_t capsule_offset; /* where the data is, if there is a length and no segment */
	uint8_t segment_count;	 /* none of them is empty */
	bool invalidates;	 /* the host wants the first segment's key invalidated */
	struct rdma_segment segments[RDMA_MAX_SEGMENTS];
};

/* `capsule` is what followed the command. On failure the SGL is empty. */
nvme_status_t rdma_sgl_parse(struct rdma_sgl *sgl, const struct nvme_sqe *sqe, const void *capsule,
			     uint32_t capsule_length);
