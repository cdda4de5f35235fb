/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/admin/io_sizes.h"

#include "nvme/target/core/controller.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/limits.h"

#define MEMORY_PAGE_SHIFT 12
#define MAX_FIELD_BLOCKS (UINT16_MAX + 1)

/* Small enough that a slow device ends a full queue of them within a host's timeout. */
#define MAX_WRITE_ZEROES (8 * MIB)
#define MAX_DEALLOCATE (1024 * MIB)

/* A field that counts from 0. A hint that is missing or does not fit gives way to `otherwise`. */
static uint16_t field_of(uint32_t blocks, uint32_t otherwise)
{
	return (blocks && blocks <= MAX_FIELD_BLOCKS ? blocks : otherwise) - 1;
}

/* Linux takes the smaller of NAWUPF and NPWG as the physical block size. */
void io_sizes_describe_namespace(const struct bdev *bdev, struct nvme_id_ns *id)
{
	const struct ns_hints *hints = &bdev->hints;
	uint32_t physical = MIN(bdev->physical_block_size / bdev->block_size, MAX_FIELD_BLOCKS);

	if (physical > 1) {
		id->nsfeat |= NVME_NS_FEAT_NATOMIC;
		id->nawun = id->nawupf = physical - 1;
		/* Without these boundaries, unaligned writes would be promised too. */
		id->nabsn = id->nabspf = physical - 1;
	}
	id->npwg = field_of(hints->write_granularity, physical);
	id->npwa = field_of(hints->write_alignment, physical);
	id->nows = field_of(hints->optimal_write, 1);
	id->npdg = field_of(hints->deallocate_granularity, physical);
	id->npda = field_of(hints->deallocate_alignment, physical);
	if (id->npwg || id->npwa || id->nows || id->npdg || id->npda)
		id->nsfeat |= NS_FEAT_OPTPERF;
	/* A boundary within a physical block would have hosts tear their atomic writes. */
	if (hints->io_boundary <= UINT16_MAX && !(hints->io_boundary & (physical - 1)))
		id->noiob = hints->io_boundary;
}

/*
 * These speak for all of the controller's namespaces, and Linux reads them again at each scan.
 * Since ONCS has both commands, they are advice, and longer commands work. Without them, Linux
 * zeroes in pieces of MDTS and deallocates up to 2 TiB at once.
 */
void io_sizes_describe_controller(const struct target_controller *controller,
				  struct nvme_id_ctrl_nvm *id)
{
	uint64_t zeroes_size = MAX_WRITE_ZEROES, blocks = MAX_DEALLOCATE / BDEV_MIN_BLOCK_SIZE;

	for (const struct target_namespace *each = controller_next_namespace(controller, 0); each;
	     each = controller_next_namespace(controller, each->nsid)) {
		const struct bdev *bdev = each->bdev;
		uint64_t size = MIN(bdev->max_deallocate ?: MAX_DEALLOCATE, MAX_DEALLOCATE);

		zeroes_size = MIN(zeroes_size, bdev->max_write_zeroes ?: MAX_WRITE_ZEROES);
		blocks = MIN(blocks, howmany(size, bdev->block_size));
	}
	zeroes_size = MAX(zeroes_size, controller->limits->max_io_size);
	/* A WZSL of 0 would mean that there is none. */
	id->wzsl = MAX(63 - __builtin_clzll(zeroes_size) - MEMORY_PAGE_SHIFT, 1);
	id->dmrl = UINT8_MAX;
	id->dmrsl = blocks;
	id->dmsl = blocks;
}
