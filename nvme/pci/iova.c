/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/pci/iova.h"

#include "nvmfx/util.h"

uint64_t iova_choose(const struct vfio_iova_range *usable, size_t count, uint64_t floor,
		     uint64_t size)
{
	/* The kernel lists the ranges in order, each with its last address. */
	for (size_t i = 0; i < count && usable[i].start < IOVA_LIMIT; i++) {
		uint64_t start =
			align_up(MAX(usable[i].start, MAX(floor, IOVA_FIRST)), IOVA_ALIGNMENT);
		uint64_t end = MIN(usable[i].end, IOVA_LIMIT - 1) + 1;

		if (start < end && size <= end - start)
			return start;
	}
	return 0;
}
