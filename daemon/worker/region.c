/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/region.h"

#include "daemon/nic/topology.h"
#include "nvme/support/log.h"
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

/* vfio and AF_XDP pin the pages from other threads, so the first touch would not place them. */
static void place_parts(uint8_t *base, const struct region_part *parts, unsigned count)
{
	size_t start = 0, offset = 0;
	int failed = 0;

	for (unsigned i = 0; i < count; i++) {
		offset += parts[i].size;

		size_t end = align_up(offset, REGION_ALIGNMENT); /* a huge page has one node */

		if (end > start)
			failed = numa_prefer_node(base + start, end - start,
						  topology_core_node(parts[i].core))
					 ?: failed;
		start = end;
	}
	if (failed)
		log_warning(
			"cannot keep I/O memory on its workers' NUMA nodes: %s; allow mbind(2), "
			"and those nodes in cpuset.mems",
			strerror(-failed));
}

/*
 * A cgroup's limit on huge pages applies when one is first touched, and is enforced with SIGBUS.
 * Populating them turns that into an error.
 */
static void *map_huge_pages(size_t size, const struct region_part *parts, unsigned part_count)
{
	uint8_t *base = undumped_map(size, MAP_HUGETLB | MAP_HUGE_2MB);

	if (!base)
		return NULL;
	place_parts(base, parts, part_count);
	if (madvise(base, size, MADV_POPULATE_WRITE) == 0)
		return base;
	log_info("using ordinary memory: %zu MiB of huge pages are free, but %s", size / MIB,
		 errno == EINVAL ? "Linux before 5.14 cannot tell whether they may be used"
				 : "a cgroup's hugetlb limit or cpuset withholds them");
	munmap(base, size);
	return NULL;
}

int region_map(struct region *region, size_t size, const struct region_part *parts,
	       unsigned part_count, struct error *error)
{
	size = align_up(size, REGION_ALIGNMENT);

	void *base = map_huge_pages(size, parts, part_count);

	if (!base && (base = map_aligned(size)))
		place_parts(base, parts, part_count);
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
