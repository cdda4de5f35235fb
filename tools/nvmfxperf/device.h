/* SPDX-License-Identifier: BSD-3-Clause */
/* A kernel block device or a file, opened for direct I/O and described as a namespace. */
#pragma once

#include "nvme/host/host.h"

struct device {
	const char *path;
	int fd;
	struct nvmfx_namespace ns; /* its id is 0 */
};

/* For writing, refuses one that is mounted or held, and then keeps others from claiming it. */
int device_open(struct device *device, const char *path, bool for_writing, struct error *error);
void device_close(struct device *device);
