/* SPDX-License-Identifier: BSD-3-Clause */
/* All that the NVMe driver needs of a PCI function. vfio provides it, and so can a test. */
#pragma once

#include "nvme/pci/binding.h"

struct pci_device;

/* `read` and `write` access registers, and may run on several threads at once. */
struct pci_device_ops {
	uint32_t (*read)(struct pci_device *device, size_t offset);
	void (*write)(struct pci_device *device, size_t offset, uint32_t value);
	/* Lets the device reach page-aligned memory, at consecutive addresses from `iova`. */
	int (*map)(struct pci_device *device, void *memory, size_t size, uint64_t *iova,
		   struct error *error);
	void (*unmap)(struct pci_device *device, uint64_t iova, size_t size);
	/* Resets the PCI function, and leaves it able to reach its mappings. */
	int (*reset)(struct pci_device *device, struct error *error);
	/* After this the device touches no memory, whatever its state; a failure is logged. */
	void (*stop_dma)(struct pci_device *device);
	void (*close)(struct pci_device *device);
};

struct pci_device {
	const struct pci_device_ops *ops;
	char address[PCI_ADDRESS_SIZE];
	uint16_t vendor_id, device_id;
	size_t register_size;
	uint64_t region_iova; /* where the device sees the region that holds the I/O buffers */
};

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
