/* SPDX-License-Identifier: BSD-3-Clause */
/* Inside a controller. */
#pragma once

#include "nvme/host/queue.h"

#include <uuid/uuid.h>

struct nvmfx_controller {
	struct nvmfx_address address; /* with both NQNs filled in */
	struct nvmfx_options options;
	uuid_t host_id;
	uint16_t id;
	uint64_t capabilities;
	uint32_t configuration;
	uint32_t max_transfer_length;
	uint32_t in_capsule_size;
	uint32_t io_queues_granted;
	uint32_t io_queues_opened;

	struct nvmfx_queue *admin;
	struct nvmfx_io keep_alive;
	uint64_t keep_alive_due; /* NEVER while one is in flight, and if there are none */
};

/* Runs an admin command to its end. */
int host_controller_execute(struct nvmfx_controller *controller, const char *name,
			    const struct nvme_sqe *command, void *data, uint32_t length,
			    struct error *error);
