/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/pci/iova.h"

#include "nvmfx/util.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int add_window(struct iova_windows *windows, const char *line)
{
	struct vfio_iova_range range;
	char *rest;

	range.start = strtoull(line, &rest, 16);
	range.end = *rest ? strtoull(rest + 1, &rest, 16) : 0;
	/* Only /proc/iomem names its ranges, and most of those are not PCI's. */
	if (range.end < IOVA_FIRST || (strchr(rest, ':') && !strstr(rest, ": PCI Bus ")))
		return 0;

	struct vfio_iova_range *grown =
		reallocarray(windows->ranges, windows->count + 1, sizeof(range));

	if (!grown)
		return -ENOMEM;
	windows->ranges = grown;
	windows->ranges[windows->count++] = range;
	return 0;
}

int iova_read_windows(struct iova_windows *windows, const char *pattern)
{
	glob_t paths;
	int result = glob(pattern, GLOB_NOSORT, NULL, &paths);

	if (result != 0)
		return result == GLOB_NOSPACE ? -ENOMEM : 0;
	for (size_t i = 0; i < paths.gl_pathc && result == 0; i++) {
		FILE *file = fopen(paths.gl_pathv[i], "re");
		char line[256];

		if (!file)
			continue;
		while (result == 0 && fgets(line, sizeof(line), file))
			result = add_window(windows, line);
		fclose(file);
	}
	globfree(&paths);
	return result;
}

/* The first aligned place from `start` on that touches no window, or else IOVA_LIMIT or more. */
static uint64_t skip_windows(const struct iova_windows *windows, uint64_t start, uint64_t size)
{
	for (size_t i = 0; i < windows->count && start < IOVA_LIMIT;) {
		const struct vfio_iova_range *window = &windows->ranges[i++];

		if (window->start < start + size && window->end >= start) {
			start = align_up(MIN(window->end, IOVA_LIMIT) + 1, IOVA_ALIGNMENT);
			i = 0; /* they are in no order */
		}
	}
	return start;
}

uint64_t iova_choose(const struct vfio_iova_range *usable, size_t count,
		     const struct iova_windows *windows, uint64_t floor, uint64_t size)
{
	/* The kernel lists the ranges in order, each with its last address. */
	for (size_t i = 0; i < count && usable[i].start < IOVA_LIMIT; i++) {
		uint64_t start =
			align_up(MAX(usable[i].start, MAX(floor, IOVA_FIRST)), IOVA_ALIGNMENT);
		uint64_t end = MIN(usable[i].end, IOVA_LIMIT - 1) + 1;

		start = skip_windows(windows, start, size);
		if (start < end && size <= end - start)
			return start;
	}
	return 0;
}
