/* SPDX-License-Identifier: BSD-3-Clause */
/* The poll-mode NVMe driver, on any pci_device. bdev_open_nvme() is this on vfio. */
#pragma once

#include "nvme/bdev/core/bdev.h"
#include "nvme/pci/device.h"
#include "nvme/support/clock.h"

/* On the clock given to bdev_thread_poll(): Abort after one of these, reset after two. */
#define DRIVE_IO_TIMEOUT (30 * SECOND)

/* As bdev_open_nvme(). It takes over `device`, and closes it on failure too. */
int drive_open(struct bdev_set *set, struct pci_device *device, const struct bdev_options *options,
	       struct bdev **bdevs, unsigned capacity, struct error *error);
