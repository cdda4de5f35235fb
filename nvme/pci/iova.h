/* SPDX-License-Identifier: BSD-3-Clause */
/* Chooses the addresses at which drives see our memory. */
#pragma once

#include <linux/vfio.h>
#include <stddef.h>
#include <stdint.h>

/* Interrupt windows and firmware's reserved ranges lie below 4 GiB; small IOMMUs have 39 bits. */
#define IOVA_FIRST ((uint64_t)1 << 32)
#define IOVA_LIMIT ((uint64_t)1 << 39)
#define IOVA_ALIGNMENT ((uint64_t)2 << 20) /* lets the IOMMU use huge pages */

/*
 * Addresses that belong to PCI devices. DMA to one may go to that device and never reach the IOMMU,
 * yet vfio lists them as usable. Start it zeroed, and free `ranges`.
 */
struct iova_windows {
	struct vfio_iova_range *ranges;
	size_t count;
};

/*
 * Adds those in the files that match `pattern`, which are like a device's `resource` in sysfs or
 * like /proc/iomem. Files that cannot be read are passed over. Returns 0 or -ENOMEM.
 */
int iova_read_windows(struct iova_windows *windows, const char *pattern);

/* The lowest aligned place from `floor` on for `size` bytes, in a usable range and no window; or 0.
 */
uint64_t iova_choose(const struct vfio_iova_range *usable, size_t count,
		     const struct iova_windows *windows, uint64_t floor, uint64_t size);
