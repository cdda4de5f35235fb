/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/region.h"

#include "nvme/support/log.h"
#include "nvme/support/undumped.h"

#include <errno.h>
#include <linux/mman.h>
#include <sched.h>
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

/* A page comes from the NUMA node of the core that first touches it. */
static void populate_near_users(uint8_t *base, const struct region_users *users)
{
	cpu_set_t before, one;

	if (!users || sched_getaffinity(0, sizeof(before), &before) < 0)
		return;
	for (unsigned i = 0; i < users->count; i++) {
		CPU_ZERO(&one);
		CPU_SET(users->cores[i], &one);
		if (sched_setaffinity(0, sizeof(one), &one) == 0)
			madvise(base + i * users->share, users->share, MADV_POPULATE_WRITE);
	}
	sched_setaffinity(0, sizeof(before), &before);
}

/*
 * A cgroup's limit on huge pages applies when one is first touched, and is enforced with SIGBUS.
 * Populating them turns that into an error.
 */
static void *map_huge_pages(size_t size, const struct region_users *users)
{
	uint8_t *base = undumped_map(size, MAP_HUGETLB | MAP_HUGE_2MB);

	if (!base)
		return NULL;
	populate_near_users(base, users);
	if (madvise(base, size, MADV_POPULATE_WRITE) == 0)
		return base;
	log_info("using ordinary memory: %zu MiB of huge pages are free, but %s", size / MIB,
		 errno == EINVAL ? "Linux before 5.14 cannot tell whether they may be used"
				 : "a cgroup's hugetlb limit or cpuset withholds them");
	munmap(base, size);
	return NULL;
}

int region_map(struct region *region, size_t size, const struct region_users *users,
	       struct error *error)
{
	size = align_up(size, REGION_ALIGNMENT);

	void *base = map_huge_pages(size, users);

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
