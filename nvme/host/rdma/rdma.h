/* SPDX-License-Identifier: BSD-3-Clause */
/* The initiator's NVMe/RDMA transport. connection.h says how it works. */
#pragma once

#include "nvme/host/connector.h"

/* Makes a queue's connection. The caller then sends the Fabrics Connect command. */
struct nvmfx_queue *host_rdma_open(const struct host_connector *connector, uint16_t id,
				   uint16_t depth, struct error *error);
