/* SPDX-License-Identifier: BSD-3-Clause */
/* The flow of an NVMe/TCP connection. */
#pragma once

#include "daemon/steer/flows.h"

struct tcp_flow {
	struct flow flow;
	struct nvme_tcp_connection connection;
};

/* Takes an accepted socket, unless it fails. */
int tcp_flow_accept(struct flows *flows, const struct nvme_tcp_options *options, int fd,
		    const struct target_address *listen_address, const struct endpoints *endpoints);

/* Keeps a lifted flow's conntrack entry alive until after `conntrack_due`. */
void tcp_flow_renew_conntrack(struct flow *flow);

/* Only if flow_is_tcp(). */
static inline struct nvme_tcp_connection *flow_tcp_connection(const struct flow *flow)
{
	return &container_of(flow, struct tcp_flow, flow)->connection;
}

static inline bool flow_is_lifted(const struct flow *flow)
{
	return flow_is_tcp(flow) && !flow_tcp_connection(flow)->stream.socket_reason;
}
