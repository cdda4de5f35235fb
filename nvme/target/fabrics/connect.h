/* SPDX-License-Identifier: BSD-3-Clause */
/* The Connect command. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct target_request;

/* It may be retried, since the id may be a dead connection's. */
#define CONNECT_QUEUE_ID_IN_USE NVME_SC_CMD_SEQ_ERROR

nvme_status_t connect_execute(struct target_request *request);
