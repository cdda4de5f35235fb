/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One queue pair, which is one NVMe queue.
 *
 * A queue pair's completion queue cannot change, so its thread is chosen before its Connect, for
 * good. Until the queue is ready, the target needs its commands on the control thread, so they are
 * forwarded there one at a time, with their data.
 */
#pragma once

#include "daemon/transport/buffer_queue.h"
#include "daemon/transport/rdma/poller.h"
#include "daemon/transport/rdma/sgl.h"

/* Each state is named for what the request waits for. */
enum rdma_request_state {
	RDMA_REQUEST_FREE,
	RDMA_REQUEST_AWAITS_BUFFER,   /* or, before that, its rate limit: see buffer_queue.h */
	RDMA_REQUEST_AWAITS_DATA,     /* the completion of its RDMA Reads */
	RDMA_REQUEST_AWAITS_TARGET,   /* the end of its execution */
	RDMA_REQUEST_AWAITS_DELIVERY, /* the completion of its RDMA Writes and its Send */
};

struct rdma_request {
	struct transport_request base;
	struct list in_connection; /* among the free requests, or in a list of send.c */
	enum rdma_request_state state;
	nvme_status_t sgl_failure; /* which matters only if the command has data */
	bool is_forwarded;	   /* it executes on the control thread */

	uint8_t next_segment, posted_reads;
	uint32_t moved;	     /* bytes for which work requests have been posted */
	uint32_t done_after; /* the value of `sends_completed` at which they are complete */
	uint64_t responded_at;
	struct rdma_sgl sgl;
};

enum rdma_phase {
	RDMA_STARTING, /* it waits for buffers to receive into */
	RDMA_SERVING,
	RDMA_LINGERING, /* it has ended, and its last responses are on their way */
	RDMA_CLOSING,	/* it waits for its queue pair to be destroyed */
	RDMA_CLOSED,	/* it waits only for the target */
	RDMA_FINISHED,
};

/* All run on the control thread. */
struct rdma_connection_events {
	void (*connected)(struct rdma_connection *connection);
	void (*ended)(struct rdma_connection *connection);

	/* It may be destroyed, once no close is under way. */
	void (*finished)(struct rdma_connection *connection);
	void (*control_op_done)(struct rdma_connection *connection); /* a posted close */
	void (*disconnect)(struct rdma_connection *connection); /* the owner should post a close */
};

struct rdma_connection {
	/* Constant once it has started. */
	struct target_queue queue;
	struct worker *worker, *control;
	const struct rdma_connection_events *events;
	struct rdma_device *device;
	struct rdma_poller *poller;
	struct rdma_counters *counters;
	struct rdma_cm_id *id;
	struct ibv_qp *queue_pair;
	struct rdma_receives *receives; /* the poller's, or `own_receives` */
	uint32_t queue_pair_number, serial;
	uint32_t depth, read_depth, send_capacity;
	uint16_t qid; /* from the private data of the host's request */
	bool shares_receives;
	struct endpoints endpoints;
	char peer[ADDRESS_TEXT_SIZE];
	char device_name[IBV_SYSFS_NAME_MAX];

	/* Used by its own thread. */
	enum rdma_phase phase;
	struct list in_poller;
	struct list backlog; /* receives whose commands wait for a request or a buffer */
	uint32_t backlog_length;
	uint64_t backlog_moved_at;
	uint64_t stall_check_due;
	struct rdma_request *requests;
	uint32_t request_count, requests_set_up, executing;
	struct list free_requests, to_fetch, to_respond, posted;
	uint32_t sends_posted, sends_completed, reads_posted; /* the first two wrap */
	uint64_t progressed_at;				      /* of the send queue */
	struct buffer_queue buffers;
	struct loop_task send, work;
	struct loop_timer stall, linger;
	counter_t commands, bytes[2]; /* to the host, and from it */
	bool owns_queue;	      /* the queue is ready, so commands are no longer forwarded */
	bool is_drained;
	struct rdma_request *forwarded;
	struct rdma_receives own_receives;

	/* Used by the control thread. */
	struct list in_device;
	struct cm_handler cm_handler;
	struct loop_timer last_receive_wait;
	bool is_broken, has_had_last_receive;

	/* Messages between the two threads, and what they carry. */
	struct message step, startable, forward, control_op, ended, drained, finished;
	bool forward_made_ready, is_last_of_poller;
	uint64_t close_linger;
};

/* For the owner, on the control thread. `connection` is zeroed but for `events`. */
void rdma_connection_init(struct rdma_connection *connection, struct target *target,
			  const struct rdma_incoming *incoming);

/* On failure it can only be destroyed, and the id is still the caller's. */
int rdma_connection_start(struct rdma_connection *connection, struct worker *worker,
			  struct error *error);
void rdma_connection_post_close(struct rdma_connection *connection, uint64_t linger);
void rdma_connection_destroy(struct rdma_connection *connection);

/* For the device, on the control thread. The first asks the owner for a close, and logs `cause`. */
void rdma_connection_break(struct rdma_connection *connection, const char *cause);
void rdma_connection_note_last_receive(struct rdma_connection *connection);

/* queue_pair.c, on the control thread. */
int rdma_queue_pair_create(struct rdma_connection *connection, struct error *error);
int rdma_queue_pair_accept(struct rdma_connection *connection);
void rdma_queue_pair_halt(struct rdma_connection *connection);

/* The first sets `is_last_of_poller`. The second frees the receives and, if so, the poller. */
void rdma_queue_pair_destroy(struct rdma_connection *connection);
void rdma_queue_pair_release_rest(struct rdma_connection *connection);

/* The rest is for the connection's own thread. */

/* These end it at once: for a cause that is logged, or after a failed work request. */
void rdma_connection_abort(struct rdma_connection *connection, const char *cause);
void rdma_connection_fail(struct rdma_connection *connection, enum ibv_wc_status status);

/* Lets whatever waited for buffers go on. */
void rdma_connection_retry(struct rdma_connection *connection);

/* Schedules a retry of whatever waits: the backlog, buffers or the end. */
static inline void rdma_connection_schedule_work(struct rdma_connection *connection)
{
	loop_task_schedule(&connection->worker->loop, &connection->work);
}

/* Starts a timer that closes it if its backlog is stuck, and holds shared receives. */
void rdma_connection_watch_for_stall(struct rdma_connection *connection);

int rdma_requests_init(struct rdma_connection *connection);
void rdma_requests_receive(struct rdma_connection *connection, struct rdma_receive *receive,
			   uint32_t length);
void rdma_requests_retry(struct rdma_connection *connection);
void rdma_request_execute(struct rdma_connection *connection, struct rdma_request *request);
void rdma_request_complete(struct target_request *completed);
void rdma_request_repeat(struct target_request *read);
void rdma_request_free(struct rdma_connection *connection, struct rdma_request *request);
void rdma_requests_free_all(struct rdma_connection *connection, struct list *requests);

/* Drops the commands that have not started. */
void rdma_requests_abandon(struct rdma_connection *connection);

/* On the target's thread: target_request_prepare(), with the SGL's fault if that is the cause. */
nvme_status_t rdma_request_prepare(struct rdma_request *request);

void rdma_forward_to_control(struct rdma_connection *connection);
void rdma_forward_complete(struct rdma_connection *connection); /* on the control thread */

void rdma_sends_init(struct rdma_connection *connection);

/* These queue a request's RDMA Reads, or its RDMA Writes and response, for this pass's batch. */
void rdma_sends_fetch(struct rdma_connection *connection, struct rdma_request *request);
void rdma_sends_respond(struct rdma_connection *connection, struct rdma_request *request);

/* The first `count` work requests that were ever posted have succeeded. */
void rdma_sends_complete(struct rdma_connection *connection, uint32_t count);
