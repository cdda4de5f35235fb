/* SPDX-License-Identifier: BSD-3-Clause */
/* The table of admin commands. They run on the control thread. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct target_controller;
struct target_request;

struct admin_command {
	uint8_t code; /* the opcode, or the Fabrics command type */
	bool in_discovery;

	/* A buffer for data to the host has been zeroed. May return STATUS_PENDING. */
	nvme_status_t (*execute)(struct target_request *request);
	uint64_t (*length)(const struct nvme_sqe *sqe); /* NULL: it moves no data */
	bool takes_nsid;				/* if not, any but 0 is refused */
};

/* NULL if that controller, which may be NULL itself, has no such command. */
const struct admin_command *admin_command_find(const struct target_controller *controller,
					       uint8_t opcode);
