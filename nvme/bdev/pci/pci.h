/* SPDX-License-Identifier: BSD-3-Clause */
/* The namespaces of a local NVMe drive as bdevs, through a poll-mode driver of our own. */
#pragma once

#include "nvme/bdev/core/kind.h"
#include "nvme/pci/device.h"
#include "nvme/support/clock.h"

/* On the clock given to bdev_thread_poll(): Abort after one of these, reset after two. */
#define DRIVE_IO_TIMEOUT (30 * SECOND)

extern const struct bdev_kind bdev_pci_kind;

/* The kind's `open`, on any pci_device. It takes over `device`, and closes it on failure too. */
int drive_open(struct bdev_set *set, struct pci_device *device, const struct bdev_options *options,
	       struct bdev **bdevs, unsigned capacity, struct error *error);
