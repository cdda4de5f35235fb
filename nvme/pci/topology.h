/* SPDX-License-Identifier: BSD-3-Clause */
/* What sysfs says about a PCI function. Addresses here are in sysfs's form. */
#pragma once

#include "nvme/pci/binding.h"

#define PCI_DEVICES "/sys/bus/pci/devices"
#define PCI_DRIVER_NAME_SIZE 64
#define VFIO_DRIVER "vfio-pci"

/* Normalizes `text` into `address`, and fails unless an NVMe drive is there. */
int pci_find_drive(const char *text, char address[PCI_ADDRESS_SIZE], struct error *error);

/* Empty if no driver is bound. */
void pci_driver_name(const char *address, char driver[PCI_DRIVER_NAME_SIZE]);

/* Returns the group's number, or a negative errno where no IOMMU covers the device. */
int pci_iommu_group(const char *address, struct error *error);

/* Lists, as "ADDRESS (driver), ...", the devices that keep vfio from using the group. */
void pci_describe_group_blockers(int group, char *text, size_t size);
