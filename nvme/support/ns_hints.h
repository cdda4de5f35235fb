/* SPDX-License-Identifier: BSD-3-Clause */
/* What Identify Namespace says of the sizes and alignments that suit a device. */
#pragma once

#include "nvmfx/nvme_wire.h"
#include "nvmfx/util.h"

/* Each is in blocks, and 0 if the device does not say. */
struct ns_hints {
	uint32_t write_granularity;	 /* NPWG, which Linux calls minimum_io_size */
	uint32_t write_alignment;	 /* NPWA */
	uint32_t optimal_write;		 /* NOWS, or optimal_io_size */
	uint32_t deallocate_granularity; /* NPDG */
	uint32_t deallocate_alignment;	 /* NPDA */
	uint32_t io_boundary;		 /* NOIOB, or chunk_sectors */
};

/* From NVMe 2.1 on, this bit of OPTPERF alone defines all of the fields but NPDG. */
#define NS_FEAT_OPTPERF_LARGE (1 << 5)
/* libnvme's name for this bit has both in its later releases. */
#define NS_FEAT_OPTPERF (1 << 4)

static inline struct ns_hints ns_hints_read(const struct nvme_id_ns *id)
{
	if (!(id->nsfeat & (NS_FEAT_OPTPERF | NS_FEAT_OPTPERF_LARGE)))
		return (struct ns_hints){.io_boundary = id->noiob};
	return (struct ns_hints){
		.write_granularity = id->npwg + 1,
		.write_alignment = id->npwa + 1,
		.optimal_write = id->nows ? id->nows + 1 : 0,
		.deallocate_granularity = id->nsfeat & NS_FEAT_OPTPERF ? id->npdg + 1 : 0,
		.deallocate_alignment = id->npda + 1,
		.io_boundary = id->noiob,
	};
}

/*
 * The blocks in a physical block: the largest power of two, up to the write granularity, whose
 * aligned writes a power failure cannot tear. Like Linux, this does not trust the controller's
 * AWUPF.
 */
static inline uint32_t ns_physical_blocks(const struct nvme_id_ns *id)
{
	if (!(id->nsfeat & NVME_NS_FEAT_NATOMIC) || id->nabo)
		return 1;

	uint32_t most = MIN(ns_hints_read(id).write_granularity, id->nawupf + 1U), blocks = 1;

	while (2 * blocks <= most && (!id->nabspf || (id->nabspf + 1) % (2 * blocks) == 0))
		blocks *= 2;
	return blocks;
}
