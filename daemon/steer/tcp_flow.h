/* SPDX-License-Identifier: BSD-3-Clause */
/* The flow of an NVMe/TCP connection. */
#pragma once

#include "daemon/steer/flows.h"
#include "daemon/transport/tcp/pdu_cursor.h"

struct parcel_node;

/* What a capture knows of one direction of a flow. The flow's worker keeps it. */
struct tapped_direction {
	struct pdu_cursor cursor;
	bool has_shown_header; /* since the capture began, or last dropped a packet */
	bool is_padding;  /* the last header's PDU is recorded to its end, with zeros for data */
	uint64_t packets; /* in the capture */
	uint32_t data_start, pdu_end; /* of that header's PDU */
};

struct tcp_flow {
	struct flow flow;
	struct nvme_tcp_connection connection;
	unsigned twins; /* flows with the same key in other VRFs, or on other interfaces */
	struct tapped_direction tapped_input, tapped_output;
};

struct flow_tap {
	struct stream_tap *tap;
	bool (*matches)(const struct flow_tap *tap, const struct flow *flow);
};

/*
 * Taps the I/O flows that match, now or once they connect. NULL takes the tap away, but workers may
 * use it until they have been visited.
 */
void tcp_flows_set_tap(struct flows *flows, const struct flow_tap *tap);

/* Takes an accepted socket, unless it fails. */
int tcp_flow_accept(struct flows *flows, const struct nvme_tcp_options *options, int fd,
		    const struct target_address *listen_address, const struct endpoints *endpoints);

/* Rebuilds a connection from before an upgrade, as a parked flow. NULL after an error. */
struct flow *tcp_flow_load(struct flows *flows, const struct nvme_tcp_options *options,
			   struct parcel_node *connection, struct error *error);

/* Keeps a lifted flow's conntrack entry alive until after `conntrack_due`. */
void tcp_flow_renew_conntrack(struct flow *flow);

/* Only if flow_is_tcp(). */
static inline struct nvme_tcp_connection *flow_tcp_connection(const struct flow *flow)
{
	return &container_of(flow, struct tcp_flow, flow)->connection;
}

/* XDP would take a twin's packets for this flow's. Returns NULL if it has none. */
static inline const char *tcp_flow_twin_obstacle(const struct flow *flow)
{
	return container_of(flow, struct tcp_flow, flow)->twins
		       ? "a connection in another VRF has the same addresses and ports"
		       : NULL;
}

/* The cipher suite, or NULL for a flow without TLS. */
const char *flow_tls_suite(const struct flow *flow);

static inline bool flow_is_lifted(const struct flow *flow)
{
	return flow_is_tcp(flow) && !flow_tcp_connection(flow)->stream.socket_reason;
}
