/* SPDX-License-Identifier: BSD-3-Clause */
/* The initiator's PCIe transport. */
#pragma once

#include "nvme/host/queue.h"

struct host_drive;

/* Takes a drive that is bound to vfio-pci, resets it and enables it. */
struct host_drive *host_drive_open(const char *address, struct error *error);
int host_drive_close(struct host_drive *drive, struct error *error);

/* Fails if the drive has gone or reports a fatal status. */
int host_drive_check(struct host_drive *drive, struct error *error);

/* Runs an admin command that reads at most NVME_IDENTIFY_DATA_SIZE bytes into any memory. */
int host_drive_execute(struct host_drive *drive, const char *name, struct nvmfx_io *io,
		       struct error *error);

/* What the driver and the registers allow. The drive's own answers may allow less. */
struct host_drive_limits {
	uint32_t transfer_length, depth, io_queues;
};

struct host_drive_limits host_drive_limits(const struct host_drive *drive);

/* Whether Identify has the list of active namespaces, which NVMe 1.0 lacks. */
bool host_drive_lists_namespaces(const struct host_drive *drive);

struct nvmfx_queue *host_drive_open_queue(struct host_drive *drive,
					  const struct nvmfx_options *options, uint16_t id,
					  uint16_t depth, struct error *error);
