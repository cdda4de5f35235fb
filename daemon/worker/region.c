/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/region.h"

#include "daemon/nic/topology.h"
#include "nvme/support/log.h"
#include "nvme/support/undumped.h"

#include <errno.h>
#include <linux/memfd.h>
#include <linux/mman.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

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
	*region = (struct region){.base = base, .size = size};
	return 0;
}

/* Returns NULL on failure. */
static void *map_file(int fd, size_t offset, size_t size, void *address)
{
	void *base = mmap(address, size, PROT_READ | PROT_WRITE,
			  MAP_SHARED | (address ? MAP_FIXED : 0), fd, (off_t)offset);

	if (base == MAP_FAILED)
		return NULL;
	madvise(base, size, MADV_DONTDUMP);
	madvise(base, size, MADV_DONTFORK);
	return base;
}

static bool map_memfd(struct region *region, size_t size, const struct region_part *parts,
		      unsigned part_count, bool is_huge)
{
	int fd = memfd_create("buffers", MFD_CLOEXEC | (is_huge ? MFD_HUGETLB | MFD_HUGE_2MB : 0));

	if (fd < 0)
		return false;
	*region = (struct region){is_huge ? NULL : map_aligned(size), size, true, fd};

	void *base = ftruncate(fd, (off_t)size) == 0 ? map_file(fd, 0, size, region->base) : NULL;

	if (base) {
		region->base = base;
		place_parts(base, parts, part_count);
	}
	if (!base || madvise(base, size, MADV_POPULATE_WRITE) < 0) {
		region_unmap(region);
		*region = (struct region){0};
		return false;
	}
	/* By default, a memfd gets transparent huge pages in no other way. */
	if (!is_huge)
		madvise(base, size, MADV_COLLAPSE);
	return true;
}

int region_map_shareable(struct region *region, size_t size, const struct region_part *parts,
			 unsigned part_count, struct error *error)
{
	size = align_up(size, REGION_ALIGNMENT);
	if (map_memfd(region, size, parts, part_count, true) ||
	    map_memfd(region, size, parts, part_count, false))
		return 0;
	log_warning("cannot put I/O memory in a memfd: %m; read data will be copied for the NIC, "
		    "and an upgrade will restart its queues");
	return region_map(region, size, parts, part_count, error);
}

int region_adopt(struct region *region, int fd, size_t size)
{
	size = align_up(size, REGION_ALIGNMENT);
	*region = (struct region){undumped_map_file(fd, size), size, fd >= 0, fd};
	if (!region->base)
		return -errno;
	madvise(region->base, size, MADV_DONTFORK);
	region_populate(region, size);
	return 0;
}

void region_populate(const struct region *region, size_t size)
{
	madvise(region->base, size, MADV_POPULATE_WRITE);
}

int region_map_again(const struct region *region, size_t offset, size_t size, void *address)
{
	return map_file(region->fd, offset, size, address) ? 0 : -errno;
}

void region_unmap(struct region *region)
{
	if (region->is_shareable)
		close(region->fd);
	if (region->base)
		munmap(region->base, region->size);
}
