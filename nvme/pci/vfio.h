/* SPDX-License-Identifier: BSD-3-Clause */
/* A pci_device on vfio with the type 1 IOMMU. */
#pragma once

#include "nvme/parcel/parcel.h"
#include "nvme/pci/device.h"

#include <pthread.h>

/* Devices that share one IOMMU address space, so that their I/O buffers are pinned only once. */
struct vfio_domain {
	void *region; /* holds the buffers; NULL to map them one by one with vfio_region_map() */
	size_t region_size;
	pthread_mutex_t lock;
	struct vfio_container *container; /* NULL while no device is open */
};

struct pci_device *vfio_device_open(struct vfio_domain *domain, const char *address,
				    struct error *error);

/*
 * For a domain without a `region`: maps and unmaps pages at `offset` from the devices'
 * `region_iova`. The domain must have a device, and none may be opening or closing.
 */
int vfio_region_map(struct vfio_domain *domain, void *memory, size_t offset, size_t size,
		    struct error *error);
void vfio_region_unmap(struct vfio_domain *domain, size_t offset, size_t size);

/*
 * For a live upgrade. The successor shares the device and its container, and maps its own region
 * beside the old daemon's. It does not touch the device, and must not close it before the commit.
 */
void vfio_device_describe(struct pci_device *device, struct parcel *parcel);
struct pci_device *vfio_device_adopt(struct vfio_domain *domain, const char *address,
				     struct parcel_node *described, struct error *error);

/* Unmaps the region of the other daemon, which has gone and left no command in a device. */
void vfio_device_unmap_leftovers(struct pci_device *device);
