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

/* The lowest aligned place from `floor` on for `size` bytes within one usable range, or 0. */
uint64_t iova_choose(const struct vfio_iova_range *usable, size_t count, uint64_t floor,
		     uint64_t size);
