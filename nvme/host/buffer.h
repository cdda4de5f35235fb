/* SPDX-License-Identifier: BSD-3-Clause */
/* Drives that can reach every buffer from nvmfx_buffer_allocate(). */
#pragma once

#include "nvme/pci/device.h"

#define HOST_REGION_SIZE ((size_t)128 << 30)

/* The device sees the HOST_REGION_SIZE bytes from `*region` at its `region_iova`. */
struct pci_device *host_device_open(const char *address, uintptr_t *region, struct error *error);
void host_device_close(struct pci_device *device);
