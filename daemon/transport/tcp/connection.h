/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One NVMe/TCP connection, which carries one queue.
 *
 *   receive.c        turns the stream's bytes into checked PDUs
 *   request.c        takes a command from its capsule to its response
 *   r2t.c            fetches write data that is not in the capsule
 *   request_table.c  allocates the requests, and drops them at the end
 *   observed.c       reports commands to the slow-command log and to traces
 *   handshake.c      runs a TLS handshake, off the control thread
 *   secure_channel.c turns TLS records into bytes for receive.c, and answers into records
 *   move.c           moves the connection to another worker or path, or parks it
 *   upgrade.c        writes a parked connection for a successor, and rebuilds it there
 *   connection.c     opens and ends it, and handles the events of its stream and its buffers
 *
 * One thread at a time serves a connection. Its owner, on the control thread, acts on it by posting
 * control operations, and learns of it through events.
 */
#pragma once

#include "daemon/net/stream/stream.h"
#include "daemon/transport/buffer_queue.h"
#include "daemon/transport/tcp/options.h"
#include "nvme/tcp/pdu.h"

struct handshaker;
struct nvme_tcp_handshake;
struct nvme_tcp_request;
struct observed_answers;
struct secure_channel;

/* Each state is named for the part of a PDU that is expected next. */
enum receive_state {
	RECEIVE_HEADER,
	RECEIVE_BLOCKED, /* none: a header is in, and waits for a request or a buffer */
	RECEIVE_PADDING,
	RECEIVE_DATA,
	RECEIVE_DATA_DIGEST,
	RECEIVE_ENDED, /* none: all input is discarded */
};

struct pdu_receiver {
	enum receive_state state;
	uint32_t collected, expected; /* bytes of that part */
	struct pdu_layout layout;
	struct nvme_tcp_request *request; /* the one that the PDU's data is for */
	uint8_t *data;			  /* where the data goes; NULL to discard it */
	uint32_t data_digest;
	union pdu_header header;
};

enum path_change {
	KEEP_PATH,
	TO_XDP,
	TO_SOCKET
};

/* A move or a close. There is one at a time, which ends with the event `control_op_done`. */
struct nvme_tcp_control_op {
	struct message message;

	/* For a move. */
	struct worker *worker;
	enum path_change path;
	bool only_if_healthy;			 /* TO_XDP */
	const struct xdp_attachment *attachment; /* TO_XDP */
	struct route route;			 /* TO_XDP */
	const char *reason;			 /* TO_SOCKET */
	const char *failure;			 /* the result: why it has not moved, or NULL */

	/* If not 0, the move stops half way, with the connection on no thread, or fails by then. */
	uint64_t parks_by;

	/* For a close. */
	uint64_t linger;
};

struct nvme_tcp_connection;

/* All run on the control thread. The first three come in this order. */
struct nvme_tcp_connection_events {
	/* An I/O queue does nothing more until it has been moved to a worker. */
	void (*connected)(struct nvme_tcp_connection *connection);
	void (*ended)(struct nvme_tcp_connection *connection);

	/* It may be destroyed, once no control operation is under way. */
	void (*finished)(struct nvme_tcp_connection *connection);
	void (*control_op_done)(struct nvme_tcp_connection *connection);

	/* The target wants it closed. */
	void (*disconnect)(struct nvme_tcp_connection *connection);
};

struct nvme_tcp_connection {
	struct stream stream;
	struct target_queue queue;
	const struct nvme_tcp_options *options;
	struct send_queue
		*answers; /* where PDUs are queued: the stream's, or the secure channel's */
	struct secure_channel *tls; /* NULL for a plain connection */
	struct pdu_format format;
	bool is_initialized; /* by its ICReq */
	bool is_connected;   /* and authenticated, if it must be */
	struct pdu_receiver receiver;

	struct nvme_tcp_request *requests; /* indexed by transfer tag */
	uint32_t request_count, requests_set_up;
	struct list free_requests;
	struct list inherited;	  /* requests from before an upgrade that have yet to go on */
	uint32_t outstanding;	  /* requests that are not free */
	uint32_t executing;	  /* those that the target has */
	uint32_t r2ts, bulk_r2ts; /* those that await H2CData, and the large ones among them */
	uint32_t revoked_r2ts;	  /* those of them that have no buffer */

	/* While it is paused, for a move, the connection also takes no new PDU. */
	struct buffer_queue buffers;
	uint64_t progressed_at; /* when its host last took or gave data */
	struct loop_task work;
	counter_t commands, bytes[2];	   /* to the host, and from it */
	struct observed_answers *observed; /* NULL until one is observed */

	bool move_is_pending;
	struct loop_timer move_timer;

	/* The command that made an I/O queue ready. Its response waits for the first move. */
	struct nvme_tcp_request *pending_connect;
	bool has_ended, is_drained;

	struct worker *control;
	struct handshaker *handshaker;
	struct nvme_tcp_handshake *handshake; /* NULL unless one is under way */
	const struct nvme_tcp_connection_events *events;
	struct nvme_tcp_control_op control_op;
	struct message connected, ended, finished;
	char peer[ADDRESS_TEXT_SIZE];
};

/* For the owner. `connection` is zeroed but for `options`, `control`, `handshaker` and `events`. */
int nvme_tcp_connection_open(struct nvme_tcp_connection *connection, struct target *target, int fd,
			     const struct target_address *listen_address,
			     const struct endpoints *endpoints);
void nvme_tcp_connection_destroy(struct nvme_tcp_connection *connection);

/* Fill in `control_op` first. `worker` is where the connection is now. */
void nvme_tcp_connection_post_move(struct nvme_tcp_connection *connection, struct worker *worker);
void nvme_tcp_connection_post_close(struct nvme_tcp_connection *connection, struct worker *worker);

/*
 * Ends the move of a parked connection, at `control_op.worker`. It cannot fail. With `must_end`,
 * the connection ends there before it takes a command.
 */
void nvme_tcp_connection_post_unpark(struct nvme_tcp_connection *connection, bool must_end);

#define NVME_TCP_CLOSE_LINGER (2 * SECOND)

/* Why a connection is on a socket. */
#define NVME_TCP_ADMIN_REASON "admin queues are served by the kernel's TCP"
#define NVME_TCP_UPGRADE_REASON "it was handed back for an upgrade"

/* The rest is for the connection's own files, on its own thread. */

/* The part of opening that leaves the connection on no thread, and does not touch its socket. */
int nvme_tcp_connection_init(struct nvme_tcp_connection *connection, struct target *target, int fd,
			     const struct target_address *listen_address,
			     const struct endpoints *endpoints);
void nvme_tcp_connection_end(struct nvme_tcp_connection *connection, uint64_t linger);
void nvme_tcp_connection_note_connected(struct nvme_tcp_connection *connection);
void nvme_tcp_control_op_finish(struct nvme_tcp_connection *connection, const char *failure);

/* Lets commands and input that waited for buffers go on. Only from a task. */
void nvme_tcp_connection_retry(struct nvme_tcp_connection *connection);

/* Schedules a retry of whatever waits: a blocked command, buffers, a move or the end. */
static inline void nvme_tcp_connection_schedule_work(struct nvme_tcp_connection *connection)
{
	loop_task_schedule(&connection->stream.worker->loop, &connection->work);
}

static inline bool nvme_tcp_connection_has_backend_io(const struct nvme_tcp_connection *connection)
{
	return connection->executing > connection->queue.movable;
}

/* Whether the target has a command that it will complete without more input from the host. */
static inline bool nvme_tcp_connection_awaits_target(const struct nvme_tcp_connection *connection)
{
	return nvme_tcp_connection_has_backend_io(connection) ||
	       target_queue_holds_writes(&connection->queue);
}

/* A queue with room for all that the connection may have to answer. */
int nvme_tcp_send_queue_init(struct nvme_tcp_connection *connection, struct send_queue *queue);

void nvme_tcp_move_init(struct nvme_tcp_connection *connection);

/* Carries out the pending move, unless a backend still has some of the connection's I/O. */
void nvme_tcp_move_if_idle(struct nvme_tcp_connection *connection);

/* Fails the pending move, if there is one, because the connection has ended. */
void nvme_tcp_move_cancel(struct nvme_tcp_connection *connection);

void nvme_tcp_receive_init(struct nvme_tcp_connection *connection);
size_t nvme_tcp_receive_opened(struct nvme_tcp_connection *connection, const uint8_t *bytes,
			       size_t length);
void nvme_tcp_receive_unblock(struct nvme_tcp_connection *connection);
void nvme_tcp_receive_stop(struct nvme_tcp_connection *connection);
