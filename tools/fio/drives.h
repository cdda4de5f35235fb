/* SPDX-License-Identifier: BSD-3-Clause */
/* A local drive can be open only once, so the jobs of a process share its controller. */
#pragma once

#include "nvme/host/host.h"

/* The first job's `options` hold for all. Any thread may call these. */
struct nvmfx_controller *drive_acquire(const struct nvmfx_address *address,
				       const struct nvmfx_options *options, struct error *error);
void drive_release(struct nvmfx_controller *controller);
