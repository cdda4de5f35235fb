/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/region.h"

#include "nvme/support/undumped.h"

#include <errno.h>
#include <linux/mman.h>
#include <string.h>
#include <sys/mman.h>

/* Transparent huge pages need an aligned start, so map more and trim. */
static void *map_aligned(size_t size)
{
	uint8_t *mapping = undumped_map(size + REGION_ALIGNMENT, 0);

	if (!mapping)
		return NULL;

	size_t lead = -(uintptr_t)mapping & (REGION_ALIGNMENT - 1);

	if (lead)
		munmap(mapping, lead);
	munmap(mapping + lead + size, REGION_ALIGNMENT - lead);
	madvise(mapping + lead, size, MADV_HUGEPAGE);
	return mapping + lead;
}

int region_map(struct region *region, size_t size, struct error *error)
{
	size = align_up(size, REGION_ALIGNMENT);

	void *base = undumped_map(size, MAP_HUGETLB | MAP_HUGE_2MB);

	if (!base)
		base = map_aligned(size);
	if (!base)
		return error_set(error, -errno,
				 "cannot map %zu MiB of I/O memory: %s; use fewer --cores",
				 size / MIB, strerror(errno));
	/* A child must not make copy-on-write pages of memory that devices write to. */
	madvise(base, size, MADV_DONTFORK);
	*region = (struct region){base, size};
	return 0;
}

void region_unmap(struct region *region)
{
	if (region->base)
		munmap(region->base, region->size);
}
