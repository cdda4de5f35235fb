/* SPDX-License-Identifier: BSD-3-Clause */
/* A worker's side of the fast path: it polls its AF_XDP sockets and delivers segments to flows. */
#pragma once

#include "daemon/net/xdp/fast_path.h"
#include "daemon/net/xdp/flow_table.h"
#include "daemon/net/xdp/transmit.h"

struct xdp_worker {
	struct worker *worker;
	struct fast_path *fast_path;
	struct loop_poller poller;
	struct list sockets;
	unsigned socket_count, busy_poll_turn;
	struct transmitter *transmitters[XDP_MAX_INTERFACES]; /* NULL while out of service */
	struct loop_timer *releases[XDP_MAX_INTERFACES]; /* from `stop`, until it is set up again */
	struct flow_table flows;

	/* The lifted streams that send together at the end of this pass, and their task for that.
	 */
	struct list senders;
	struct loop_task send;

	/* For late_frames.h. */
	struct list redirects;
	int loopback_fds[2]; /* IPv4 and IPv6 */
};

/* Sets `worker->xdp`, before the worker starts. xdp_worker_close() also cleans up a failure. */
int xdp_worker_open(struct worker *worker, struct fast_path *fast_path, struct error *error);
void xdp_worker_close(struct worker *worker);

/* Call these on the worker's thread, or before it starts. Removing first drains the rings. */
void xdp_worker_add_interface(struct xdp_worker *xdp, const struct xdp_attachment *attachment);
void xdp_worker_remove_interface(struct xdp_worker *xdp, const struct xdp_attachment *attachment);
void xdp_worker_add_socket(struct xdp_worker *xdp, struct queue_socket *socket,
			   unsigned interface_index);
void xdp_worker_remove_socket(struct xdp_worker *xdp, struct queue_socket *socket);

static inline const struct xdp_program *xdp_worker_program(const struct xdp_worker *xdp)
{
	return &xdp->fast_path->shared.program;
}

/* Receives now what waits in the rings, within a budget. Not from a flow's `deliver`. */
void xdp_worker_drain(struct xdp_worker *xdp);

/* Hands a segment to its flow, on this worker or another, or drops it. */
void xdp_worker_deliver(struct xdp_worker *xdp, const struct segment *segment);
