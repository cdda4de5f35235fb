/* SPDX-License-Identifier: BSD-3-Clause */
/* Lets drives and RDMA targets reach the buffers from nvmfx_buffer_allocate(). */
#pragma once

#include "nvme/pci/device.h"

#include <sys/uio.h>

#define HOST_REGION_SIZE ((size_t)128 << 30)

/* The device sees the HOST_REGION_SIZE bytes from `*region` at its `region_iova`. */
struct pci_device *host_device_open(const char *address, uintptr_t *region, struct error *error);
void host_device_close(struct pci_device *device);

/* Finds the one buffer that holds all of `data`. */
bool host_buffer_find(const void *data, size_t length, struct iovec *found);

/* nvmfx_buffer_free() will call `hook` first, so that RDMA can deregister the buffer. */
typedef void host_buffer_revoke_t(const void *buffer);
void host_buffer_on_free(host_buffer_revoke_t *hook);
