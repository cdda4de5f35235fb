/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Every connection, as the control thread sees it: which worker has it, and on which path. The
 * control thread owns a connection's memory, and gives it one order at a time.
 */
#pragma once

#include "daemon/net/xdp/fast_path.h"
#include "daemon/transport/tcp_connection.h"

typedef void flow_move_done(void *context, const struct error *failure);

struct flows {
	struct worker *workers, *control;
	unsigned worker_count;
	struct target *target;
	const struct fast_path *fast_path; /* NULL without --iface */
	struct nl_sock *netlink;
	struct list all;
	uint64_t last_id;
	bool is_closing;
};

struct flow {
	struct tcp_connection connection;
	struct list in_flows;
	struct flows *flows;
	uint64_t id;
	struct worker *worker;
	struct loop_timer connect_timer;
	bool is_connected, has_ended, has_finished;
	enum {
		NO_ORDER,
		ORDERED_TO_MOVE,
		ORDERED_TO_CLOSE
	} order;
	bool must_close;
	flow_move_done *move_done;
	void *move_context;
};

/* Takes an accepted socket, unless it fails. */
int flows_accept(struct flows *flows, const struct tcp_options *options, int fd,
		 const struct target_address *listen_address, const struct endpoints *endpoints);

/* Closes every connection, and runs the control loop until their I/O has ended. */
void flows_close_all(struct flows *flows);

/* Whether a host is using it. Only such flows are reported, and can be moved. */
static inline bool flow_is_live(const struct flow *flow)
{
	return flow->is_connected && !flow->has_ended;
}

/* Unless this fails at once, `done` is called later, with NULL or with why the flow stayed. */
int flows_set_path(struct flows *flows, uint64_t id, enum flow_path path, flow_move_done *done,
		   void *context, struct error *error);
