/* SPDX-License-Identifier: BSD-3-Clause */
/* A submission queue with its completion queue. nvme/target/queue.h has its life cycle. */
#pragma once

#include "nvme/target/core/listener.h"
#include "nvmfx/list.h"

#include <stdatomic.h>

struct target_queue;
struct target_request;
struct target_subsystem;

struct target_transport_ops {
	/* On the queue's thread, perhaps within a call to the target. The request is free. */
	void (*complete)(struct target_request *request);

	/* On the queue's thread, perhaps within target_queue_stop(): no request is executing. */
	void (*drained)(struct target_queue *queue);

	/*
	 * On the control thread: end this queue, wherever it runs, after sending the completions
	 * it already has. Returns before anything is stopped or detached, and may be repeated.
	 */
	void (*disconnect)(struct target_queue *queue);

	/*
	 * May be NULL. On the queue's thread, within a call to the target: `movable` has grown. A
	 * move that waits for a request must look again, since that request may not complete soon.
	 */
	void (*became_movable)(struct target_queue *queue);

	/*
	 * In place of `complete`, for a Read whose buffer a hung device has kept. The transport
	 * frees the buffer, and executes the request again once it has another.
	 */
	void (*repeat)(struct target_request *request);
};

/* A queue's counters when the liveness check of its controller began. */
struct queue_liveness {
	uint64_t arrivals, completions, input_pauses;
	uint64_t heard_at;
	bool reads_backlog;
};

/* See fabrics/authentication.c. */
struct queue_authentication {
	struct target_request *request; /* the command that is under way */

	/* On the control thread. */
	struct authentication_session *session;
	bool is_required, has_succeeded;
};

/* Asked on the control thread, for each valid Connect. After false, the host hears "busy". */
struct target_admission {
	bool (*admits)(struct target_admission *admission, bool is_io_queue);
};

struct target_queue {
	const struct target_transport_ops *ops;
	const struct target_limits *limits;
	struct target_address listen_address; /* as configured, so perhaps a wildcard */
	struct target_address local_address;  /* what the host really reached */
	struct target_address peer_address;

	struct target_admission *admission; /* may be NULL */

	bool sends_zeros; /* the transport heeds a request's `answer_is_zeros` */
	uint64_t flow_id; /* by which users know the connection */

	/* Set by a successful Connect, before its completion. */
	struct target_controller *controller;
	uint16_t qid;
	uint16_t sq_id; /* the same, but set even while an I/O queue has yet to authenticate */
	uint32_t entries;
	bool flow_control_disabled; /* so a transport may fold a success into the data */

	/* The target's, fixed by the Connect. */
	struct target *target;
	struct target_host *host;
	struct counted_host *counted_host; /* of an I/O queue */
	_Atomic(struct target_namespace *) *namespaces;
	uint32_t max_namespaces;

	/* The target's, on the queue's thread. */
	struct target_thread *thread; /* NULL on the control thread */
	uint32_t references;	      /* work that `drained` waits for */
	uint32_t writes_in_backend;
	uint32_t sq_head;
	bool stopped;
	bool expects_second_half;	  /* the last command was the first half of a fused pair */
	struct target_request *lone_half; /* that first half, unless it has failed */
	counter_t completions;
	counter_t successes;	   /* of I/O commands */
	counter_t success_time;	   /* theirs in all, from arrival to completion */
	counter_t arrivals;	   /* of commands, and of their data */
	counter_t input_pauses;	   /* odd while the transport leaves input unread */
	atomic_bool reports_input; /* set by the control thread; see ordering/controller_watch.c */
	struct list waits;	   /* of requests; see wait.h */
	counter_t cancellable_waits;
	uint32_t movable;      /* those of them that have been executed; a transport may read it */
	struct list in_thread; /* while it has cancellable waits */
	struct list held_writes;
	struct list rate_fifos; /* their heads */
	struct list in_reviews; /* see review_wheel.h */
	uint64_t review_tick;

	/* The target's, on the control thread. */
	struct list in_controller;
	bool attached;		   /* it owns its queue id */
	uint64_t connect_deadline; /* see fabrics/connect_wait.c */
	uint64_t arrivals_seen;
	struct queue_liveness liveness;

	/* The target's, shared between both threads. */
	atomic_uint hold_state; /* see ordering/write_hold.c */
	atomic_bool is_drained;
	struct queue_authentication authentication;

	/* Set by the transport after a TLS handshake. Only Connect reads the last three. */
	bool is_secured;
	const char *tls_host_nqn, *tls_subsystem_nqn;
	uint64_t tls_key_fingerprint;
};

/*
 * Whether the queue has connected, and authenticated if its host must. Ask in `complete`, until it
 * is so: that completion is the Connect's, or the last of the authentication. Until then a queue
 * stays on the control thread, holds one command at a time and is subject to the Connect timeout,
 * and its `controller` and `qid` say nothing.
 */
static inline bool target_queue_is_ready(const struct target_queue *queue)
{
	return queue->controller && !queue->authentication.is_required;
}

/* Whether the queue is connected to that subsystem, and is not ending. For the control thread. */
bool target_queue_serves(const struct target_queue *queue,
			 const struct target_subsystem *subsystem);

/* `drained` waits for every reference. Dropping one may be the last look at the queue. */
static inline void queue_take_reference(struct target_queue *queue)
{
	queue->references++;
}

static inline void queue_drop_reference(struct target_queue *queue)
{
	if (--queue->references == 0 && unlikely(queue->stopped)) {
		atomic_store(&queue->is_drained, true);
		queue->ops->drained(queue);
	}
}
