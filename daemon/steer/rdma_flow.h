/* SPDX-License-Identifier: BSD-3-Clause */
/* The flow of an RDMA connection. */
#pragma once

#include "daemon/steer/flows.h"
#include "daemon/transport/rdma/connection.h"

struct rdma_flow {
	struct flow flow;
	struct rdma_connection connection;
};

/* Takes ownership of `incoming->id`, unless it fails. */
int rdma_flow_accept(struct flows *flows, const struct rdma_incoming *incoming,
		     struct error *error);

/* Only if not flow_is_tcp(). */
static inline struct rdma_connection *flow_rdma_connection(const struct flow *flow)
{
	return &container_of(flow, struct rdma_flow, flow)->connection;
}
