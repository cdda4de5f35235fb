/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A flow is a connection as the control thread sees it: which worker has it, and on which path. The
 * control thread owns a connection's memory, and posts it one control operation at a time: the
 * first placement, a move, or the close.
 */
#pragma once

#include "daemon/net/filtering/monitor.h"
#include "daemon/net/xdp/fast_path.h"
#include "daemon/steer/admission.h"
#include "daemon/steer/load.h"
#include "daemon/steer/path_choice.h"
#include "daemon/steer/stalls.h"
#include "daemon/transport/tcp/connection.h"
#include "daemon/transport/tcp/handshake.h"
#include "nvme/support/pause.h"

struct flow;
struct flow_tap;
struct flows_pause;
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
	bool is_automatic;    /* the daemon's own change of path, not an operator's */
	bool ends_wish;	      /* an operator leaves the path to the daemon again */
	flow_move_done *done; /* may be NULL */
	void *context;
};

struct flows {
	struct worker *workers, *control;
	unsigned worker_count;
	struct target *target;
	struct fast_path *fast_path; /* NULL without --iface */
	struct nl_sock *netlink;
	struct filter_monitor packet_rules;
	struct list all;
	void *by_id;			     /* a tsearch() tree */
	unsigned bound_for[MAX_WORKERS + 1]; /* those that have not ended, by their destination */
	struct admission admission;
	struct handshaker handshaker;
	const struct flow_tap *tap; /* see tcp_flows_set_tap() */
	struct pause_watch
		pauses; /* of the control thread, checked at each of the target's ticks */
	uint64_t last_id;
	uint64_t admin_queues_so_far, io_queues_so_far[MAX_WORKERS]; /* by their first worker */
	bool is_closing;
	struct flows_pause *pause; /* while an upgrade wants the flows at rest; see pause.h */
	bool has_had_bound_flow;   /* in a VRF or on one interface, so flows may have twins */
	struct loop_timer trim;	   /* of the heap, after flows have been freed */

	/*
	 * Callbacks into steering.c, for I/O queues. place() matches pins against the NQNs of
	 * `named`, which may be NULL.
	 */
	struct worker *(*place)(struct flow *flow, const struct target_queue *named);
	void (*identified)(struct flow *flow); /* after the Connect of one placed before it */
	void (*moved)(struct flow *flow);      /* also called just before an attempt to lift it */
	void (*ended)(struct flow *flow);
};

/* What differs between transports. A posted operation ends with flow_note_op_done(). */
struct flow_operations {
	/* Why an I/O queue must stay on its first worker and path; NULL if it can move. */
	const char *immovable_reason;

	/* Returns NULL, or why the move cannot be made. Not called for an immovable flow. */
	const char *(*post_move)(struct flow *flow, const struct flow_move *move);
	void (*post_close)(struct flow *flow, uint64_t linger);
	void (*free)(struct flow *flow);
};

/* Embedded, beside the connection, in a tcp_flow or an rdma_flow. */
struct flow {
	/* Set before flows_add(). They point into the connection. */
	const struct flow_operations *operations;
	struct target_queue *queue;
	const char *peer;
	const struct endpoints *endpoints;
	const counter_t *commands;
	const counter_t *bytes; /* two: to the host, and from it */

	struct flow_key key;
	struct list in_flows;
	struct flows *flows;
	uint64_t id;
	struct worker *worker;
	struct worker *destination; /* where it will be when its moves are done */
	enum placed_by placed_by;
	struct pin *pin, *path_pin; /* the rules that decide its worker and its path, or NULL */
	struct loop_timer connect_timer;
	bool is_connected, has_ended, has_finished, must_close;
	enum {
		FLOW_OP_NONE,
		FLOW_OP_PLACE,
		FLOW_OP_MOVE,
		FLOW_OP_CLOSE,
		FLOW_OP_PARK /* from parking it until it is back on its worker */
	} control_op;
	struct list moves; /* the first is under way when FLOW_OP_MOVE */
	struct flow_load load;

	/* The flow's ntuple rule, valid while the interface has this generation. */
	struct xdp_interface *ntuple_interface;
	unsigned ntuple_generation, ntuple_queue;

	/* For an upgrade. */
	bool is_parked, was_lifted;

	/* For admission. */
	struct list in_connecting;
	uint64_t accepted_at;
	bool is_evicted;

	/* See wanted_path.h. */
	enum path_wish moved_to; /* by an operator */
	struct path_choice choice;

	/* For the path monitor. */
	struct route route; /* on which it was, or is to be, lifted */
	unsigned arrival_ifindex;
	bool needs_review;
	const char *hand_back_reason;
	uint64_t hand_back_at;
	uint64_t conntrack_due; /* when to renew its conntrack entry */

	/* When to try lifting it again. */
	uint64_t next_lift_at, lift_backoff;
	uint64_t commands_before_lift; /* not before this count, which a stall sets */
	uint64_t input_pauses_seen, input_waits_until;
	bool was_idle;	       /* at the last attempt, so new traffic ends the backoff */
	bool has_no_lift_plan; /* at the last attempt, so a network change ends it */

	struct flow_stalls stalls;
};

/* For the transports. A new flow is on the control thread. */
void flows_add(struct flows *flows, struct flow *flow);
void flow_set_destination(struct flow *flow, struct worker *worker);
void flow_note_connected(struct flow *flow);
void flow_note_ended(struct flow *flow);
void flow_note_finished(struct flow *flow);			/* may free it */
void flow_note_op_done(struct flow *flow, const char *failure); /* may free it */

/* NULL if there is none. */
struct flow *flows_find(const struct flows *flows, uint64_t id);

/* Returns before the connection has ended, and may be repeated. */
void flow_close(struct flow *flow);

/* Closes every connection, and runs the control loop until their I/O has ended. */
void flows_close_all(struct flows *flows);

/* Whether a host is using it. Only such flows are reported. */
static inline bool flow_is_live(const struct flow *flow)
{
	return flow->is_connected && !flow->has_ended;
}

static inline bool flow_is_live_io(const struct flow *flow)
{
	return flow_is_live(flow) && flow->queue->qid && flow->destination != flow->flows->control;
}

static inline bool flow_is_tcp(const struct flow *flow)
{
	return flow->queue->listen_address.transport == NVMF_TRTYPE_TCP;
}

static inline bool flow_is_movable(const struct flow *flow)
{
	return !flow->operations->immovable_reason;
}

/* Moves a live I/O flow, after any earlier moves. `done` may run before this returns. */
void flow_move(struct flow *flow, const struct flow_move *move);
