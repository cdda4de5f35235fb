/* SPDX-License-Identifier: BSD-3-Clause */
/* Moves an NVMe drive between the kernel's driver and vfio-pci. */
#pragma once

#include "nvme/support/error.h"

#define PCI_ADDRESS_SIZE sizeof("00000000:00:00.0")
#define PCI_SERIAL_SIZE 32

/* Writes `text` in sysfs's form; the domain may be left out and the case does not matter. */
int pci_address_normalize(const char *text, char address[PCI_ADDRESS_SIZE], struct error *error);

/*
 * Both refuse a device that is in use, or named in /etc/fstab, or is not an NVMe drive, and leave
 * it as it was on failure. They return 1 if they moved it, 0 if it was there already, or a negative
 * errno.
 */
int pci_bind_to_vfio(const char *address, struct error *error);
int pci_unbind_from_vfio(const char *address, struct error *error);

/*
 * The serial number of a drive that the kernel's driver has. Returns 1, or 0 if that driver does
 * not have it, or -EBUSY if the driver is not done with setting it up.
 */
int pci_read_serial(const char *address, char serial[PCI_SERIAL_SIZE], struct error *error);
