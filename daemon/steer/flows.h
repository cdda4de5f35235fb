/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Every connection, as the control thread sees it: which worker has it, and on which path. The
 * control thread owns a connection's memory, and gives it one order at a time.
 */
#pragma once

#include "daemon/net/xdp/fast_path.h"
#include "daemon/steer/load.h"
#include "daemon/transport/tcp_connection.h"

struct flow;
struct pin;

/* `failure` is NULL, or says why the flow stayed where it was. */
typedef void flow_move_done(void *context, const struct error *failure);

enum placed_by {
	PLACED_BY_POLICY,
	PLACED_BY_PIN,
	PLACED_BY_MOVE
};

struct flow_move {
	struct list in_flow;
	struct worker *worker;	  /* NULL to stay on the same one */
	enum placed_by placed_by; /* with `worker` */
	enum path_change path;
	const char *reason;   /* TO_SOCKET; a static string */
	bool is_upkeep;	      /* the daemon's own change of path, not an operator's */
	flow_move_done *done; /* may be NULL */
	void *context;
};

struct flows {
	struct worker *workers, *control;
	unsigned worker_count;
	struct target *target;
	const struct fast_path *fast_path; /* NULL without --iface */
	struct nl_sock *netlink;
	struct list all;
	uint64_t last_id;
	uint64_t admin_queues_so_far, io_queues_so_far[MAX_WORKERS]; /* by their first worker */
	bool is_closing;

	/* How steering takes part, for I/O queues. */
	struct worker *(*place)(struct flow *flow);
	void (*moved)(struct flow *flow);
	void (*ended)(struct flow *flow);
};

struct flow {
	struct tcp_connection connection;
	struct list in_flows;
	struct flows *flows;
	uint64_t id;
	struct worker *worker;
	struct worker *destination; /* where it will be when its moves are done */
	enum placed_by placed_by;
	const struct pin *pin; /* the rule that matches it, or NULL */
	struct loop_timer connect_timer;
	bool is_connected, has_ended, has_finished, must_close;
	enum {
		NO_ORDER,
		ORDERED_TO_PLACE,
		ORDERED_TO_MOVE,
		ORDERED_TO_CLOSE
	} order;
	struct list moves; /* the first is under way when ORDERED_TO_MOVE */
	struct flow_load load;
	bool has_filter; /* an ntuple rule was asked for */

	/* For path upkeep. */
	struct route route; /* on which it was lifted */
	bool stays_on_socket, needs_review;
	uint64_t next_lift_at, lift_backoff;
};

/* Takes an accepted socket, unless it fails. */
int flows_accept(struct flows *flows, const struct tcp_options *options, int fd,
		 const struct target_address *listen_address, const struct endpoints *endpoints);

/* Closes every connection, and runs the control loop until their I/O has ended. */
void flows_close_all(struct flows *flows);

/* Whether a host is using it. Only such flows are reported. */
static inline bool flow_is_live(const struct flow *flow)
{
	return flow->is_connected && !flow->has_ended;
}

static inline bool flow_is_live_io(const struct flow *flow)
{
	return flow_is_live(flow) && flow->connection.queue.qid &&
	       flow->destination != flow->flows->control;
}

static inline bool flow_is_lifted(const struct flow *flow)
{
	return !flow->connection.stream.socket_reason;
}

/* Moves a live I/O flow, after any earlier moves. `done` may run before this returns. */
void flow_move(struct flow *flow, const struct flow_move *move);
