/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a transport sees of the target: queues and requests, which it embeds in its own objects.
 *
 * A queue starts on the control thread, where its Connect runs. Admin and discovery queues stay.
 * When a completion finds an I/O queue ready (see target_queue_is_ready), the transport takes the
 * queue to a worker before it executes anything else on it. The end of every queue is:
 *
 *   its own thread:  target_queue_stop(), after which `drained` is called
 *   control thread:  target_queue_detach() at once, and target_queue_release() after `drained`
 */
#pragma once

#include "nvme/target/request_state.h"
#include "nvme/target/target.h"

struct authentication_session;
struct counted_host;
struct target_controller;
struct target_host;
struct target_queue;

/* What a transport offers. Fixed for its lifetime. */
struct target_limits {
	uint32_t max_queue_depth; /* entries in an I/O queue */
	uint32_t max_admin_queue_depth;
	uint32_t max_io_queues; /* per controller */
	uint32_t in_capsule_data_size;
	uint32_t max_io_size; /* a power of two, from 8 KiB to BDEV_MAX_IO_SIZE */
	uint32_t abort_timeout_sec;
	uint32_t min_keep_alive_ms;    /* a shorter timeout, other than 0, is raised to this */
	uint8_t max_keyed_descriptors; /* in one command; 0 where SGLs have no keys */
};

struct target_request {
	/* Set by the transport. */
	struct nvme_sqe sqe;
	struct target_queue *queue;
	void *data;	 /* 4 KiB aligned; holds stale bytes until it is written */
	uint32_t length; /* from the SGL; target_request_prepare() may lower it to 0 */
	uint64_t admitted_at;

	/* Set by the target before `complete`. Data goes to the host only on success. */
	struct nvme_cqe cqe;
	void *answer; /* `data`, or what a device has lent in its place */

	struct request_wait wait; /* valid only while it waits */

	/* The target's. */
	struct bdev_io io;
	struct target_namespace *namespace; /* may be gone unless the request is in its backend */
	uint64_t generation;		    /* of the namespace for which it was prepared */
	struct list in_writes;		    /* this and the next: see ordering/write_drain.h */
	uint64_t write_number;
	uint32_t aborts_seen; /* see reservations_aborts() */
	bool is_rate_limited; /* it has yet to pass its rate limit */
	struct rate_slot rate_slot;
	struct fused_state fused;
	struct request_progress progress;
	struct namespace_state
		*range_lock_namespace; /* held while it waits for, or has, the lock */
};

struct target_transport_ops {
	/* On the queue's thread, perhaps from within a call below. The request is free again. */
	void (*complete)(struct target_request *request);

	/* On the queue's thread, perhaps within target_queue_stop(): no request is executing. */
	void (*drained)(struct target_queue *queue);

	/*
	 * On the control thread: end this queue, wherever it runs, after sending the completions
	 * it already has. Returns before anything is stopped or detached, and may be repeated.
	 */
	void (*disconnect)(struct target_queue *queue);
};

/* A queue's counters when its controller went on trial. See trial.c. */
struct queue_liveness {
	uint64_t arrivals, completions, input_pauses;
	uint64_t heard_at;
	bool reads_backlog;
};

/* See authentication.c. */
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

	/*
	 * The transport sets this around target_request_execute() if it will have sent or copied
	 * the answer before its loop goes on, and reads each byte only once: writes may change
	 * them.
	 */
	bool may_borrow;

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
	bool expects_second_half; /* the last command was the first half of a fused pair */
	counter_t completions;
	counter_t arrivals;		  /* of commands, and of their data */
	counter_t input_pauses;		  /* odd during one */
	struct target_request *lone_half; /* that first half, unless it has failed */
	struct list waits;		  /* of requests; see wait.h */
	counter_t cancellable_waits;
	uint32_t movable;      /* those of them that have been executed; a transport may read it */
	struct list in_thread; /* while it has cancellable waits */
	struct list held_writes;
	struct list rate_fifos; /* their heads */

	/* The target's, on the control thread. */
	struct list in_controller;
	bool attached; /* it owns its queue id */
	uint64_t arrivals_seen;
	struct queue_liveness liveness;

	/* The target's, between the two. */
	atomic_uint hold_state;
	atomic_bool is_drained;
	struct queue_authentication authentication;
};

/* On the control thread, once the transport has set the first five fields and zeroed the rest. */
void target_queue_init(struct target_queue *queue, struct target *target);

/*
 * Whether the queue has connected, and authenticated if its host must. Ask in `complete`, until it
 * is so: that completion is the Connect's, or the last of the authentication. Until then a queue
 * stays on the control thread, holds one command at a time and is subject to the Connect timeout,
 * and its `controller` and `qid` say nothing.
 */
bool target_queue_is_ready(const struct target_queue *queue);

/* On the worker that takes over an I/O queue, while no request is executing. */
void target_queue_set_thread(struct target_queue *queue, struct target_thread *thread);

/*
 * Optional: a queue may also change workers while `movable` requests are executing, and no others.
 * Their waits go with the queue. Call this on the old worker.
 */
void target_queue_leave_thread(struct target_queue *queue);

/* For users: what a request that cannot move is waiting for. NULL if all such are in a backend. */
const char *target_queue_describe_wait(const struct target_queue *queue);

/* Whether some `movable` requests wait for the target's own sake, and not for their host. */
static inline bool target_queue_holds_writes(const struct target_queue *queue)
{
	return !list_is_empty(&queue->held_writes);
}

/*
 * On the queue's thread. Nothing more starts, and requests that only wait (for an event, say)
 * complete as aborted. Those in a backend run to their end; then `drained` is called. The
 * transport just forgets requests that it has prepared and not executed.
 */
void target_queue_stop(struct target_queue *queue);

/* On the queue's thread: the transport starts or stops leaving what the host has sent unread. */
static inline void target_queue_pause_input(struct target_queue *queue, bool is_paused)
{
	counter_add(&queue->input_pauses,
		    counter_read(&queue->input_pauses) % 2 == is_paused ? 2 : 1);
}

/* Frees the queue id. For an admin queue, ends the controller and disconnects its I/O queues. */
void target_queue_detach(struct target_queue *queue);

/* The target's last look at the queue. */
void target_queue_release(struct target_queue *queue);

/* Who is on a connected queue, until it is released. For the control thread. */
struct target_queue_identity {
	const char *subsystem_nqn;
	const char *host_nqn;
	uint16_t cntlid;
};
struct target_queue_identity target_queue_identify(const struct target_queue *queue);

struct target_controller_summary {
	uint16_t cntlid;
	const char *host_nqn;
	const uint8_t *host_id;
	unsigned io_queue_count;
};
void target_subsystem_visit_controllers(
	const struct target_subsystem *subsystem,
	void (*visit)(void *context, const struct target_controller_summary *summary),
	void *context);

/* Whether the queue is connected to that subsystem, and is not ending. For the control thread. */
bool target_queue_serves(const struct target_queue *queue,
			 const struct target_subsystem *subsystem);

/*
 * Checks a command before any data moves, `length` included: on success that is at most the
 * transport's max_io_size. Holds nothing, and never completes the request.
 *
 * Prepare every command, in the order of arrival: that pairs fused commands. Half a pair completes
 * only when the other has been executed or failed too, so a second half must not wait for buffers
 * that first halves hold.
 */
nvme_status_t target_request_prepare(struct target_request *request);

/*
 * Optional, between preparing and executing: lets a request wait for its rate limit before it has a
 * buffer. `data` is NULL or holds the host's. After true, `resume` is called on the queue's thread,
 * unless the queue stops first: with 0 to go on, or with a status to fail the request with.
 */
bool target_request_defer_limited(struct target_request *request, request_resume_t *resume);

static inline bool target_request_defer(struct target_request *request, request_resume_t *resume)
{
	return unlikely(request->is_rate_limited) && target_request_defer_limited(request, resume);
}

/* Runs a prepared request. `data` has `length` bytes: the host's, or room for the answer. */
void target_request_execute(struct target_request *request);

/* Completes a request that will not be executed. */
void target_request_fail(struct target_request *request, nvme_status_t status);
