/* SPDX-License-Identifier: BSD-3-Clause */
/* All that the NVMe driver needs of a PCI function. vfio provides it, and so can a test. */
#pragma once

#include "nvme/pci/binding.h"

struct bdev_set;
struct pci_device;

/* `read` and `write` may run on several threads at once. */
struct pci_device_ops {
	uint32_t (*read)(struct pci_device *device, size_t offset);
	void (*write)(struct pci_device *device, size_t offset, uint32_t value);
	/* Lets the device reach page-aligned memory, at consecutive addresses from `iova`. */
	int (*map)(struct pci_device *device, void *memory, size_t size, uint64_t *iova,
		   struct error *error);
	void (*unmap)(struct pci_device *device, uint64_t iova, size_t size);
	/* After this the device touches no memory, whatever its state; a failure is logged. */
	void (*stop_dma)(struct pci_device *device);
	void (*close)(struct pci_device *device);
};

struct pci_device {
	const struct pci_device_ops *ops;
	char address[PCI_ADDRESS_SIZE];
	size_t register_size;
	uint64_t region_iova; /* where the device sees the bdev_set's DMA region */
};

struct pci_device *vfio_device_open(struct bdev_set *set, const char *address, struct error *error);

/*
 * The region of a set without a `dma_base` starts empty. These fill and empty pages of it, at
 * `offset` from its start, while the set has a device and none is being opened or closed.
 */
int vfio_region_map(struct bdev_set *set, void *memory, size_t offset, size_t size,
		    struct error *error);
void vfio_region_unmap(struct bdev_set *set, size_t offset, size_t size);

/* Orders this CPU's accesses to DMA memory and registers, as the device sees them. */
static inline void dma_barrier(void)
{
#if defined(__x86_64__)
	__asm__ volatile("" ::: "memory");
#elif defined(__aarch64__)
	__asm__ volatile("dmb osh" ::: "memory");
#else
	__sync_synchronize();
#endif
}
