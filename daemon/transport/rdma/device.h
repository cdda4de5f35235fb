/* SPDX-License-Identifier: BSD-3-Clause */
/* An RDMA device, with every thread's buffer pool registered on it. The control thread owns it. */
#pragma once

#include "daemon/transport/rdma/transport.h"
#include "nvme/support/rdma_devices.h"

#include <stdatomic.h>

struct rdma_device {
	struct list in_transport;
	struct rdma_transport *transport;
	struct ibv_context *verbs;
	struct ibv_device_attr attributes;
	struct ibv_pd *domain;
	struct ibv_mr *pools;
	bool is_iwarp;
	atomic_bool can_invalidate; /* any thread may clear it */

	/* This id keeps librdmacm from closing `verbs`, and gets the device's removal event. */
	struct rdma_cm_id *bound_id;
	struct cm_handler cm_handler;
	struct loop_watch events;
	bool is_gone; /* it closes with its last connection */

	struct list connections, pollers;
	uint32_t last_serial;
	struct rdma_counters counters[MAX_WORKERS + 1]; /* by thread */
};

/* The device of a bound id, which is opened if need be. */
struct rdma_device *rdma_device_get(struct rdma_transport *transport, struct rdma_cm_id *id,
				    struct error *error);
void rdma_device_add_counters(const struct rdma_device *device, struct rdma_counters *sums);
void rdma_device_close(struct rdma_device *device);
void rdma_device_close_if_gone(struct rdma_device *device);
void rdma_device_handle_event(struct rdma_device *device, const struct ibv_async_event *event);

static inline const char *rdma_device_name(const struct rdma_device *device)
{
	return device->verbs->device->name;
}

/* Says that a verbs call failed with errno, and what may help. `what` follows "cannot". */
int rdma_device_fail(const struct rdma_device *device, const char *what, struct error *error);
