/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One NVMe/TCP connection, which is one queue, as the thread that serves it sees it.
 *
 *   tcp_receive.c     the PDU machine: bytes in, checked PDUs out
 *   tcp_request.c     a command's way from its capsule to its response
 *   tcp_waiting.c     the order in which commands get buffers
 *   tcp_connection.c  the start, the moves between threads and paths, and the end
 *
 * Its owner, on the control thread, steers it by orders and hears from it by messages.
 */
#pragma once

#include "daemon/net/stream/stream.h"
#include "daemon/transport/tcp/options.h"
#include "nvme/tcp/pdu.h"

/* Each state is named for what the request waits for. */
enum nvme_tcp_request_state {
	REQUEST_FREE,
	REQUEST_AWAITS_CAPSULE_DATA,
	REQUEST_AWAITS_TURN, /* at a rate limit */
	REQUEST_AWAITS_BUFFER,
	REQUEST_AWAITS_H2C_DATA,
	REQUEST_AWAITS_TARGET,
};

struct nvme_tcp_request {
	struct target_request target;
	struct list in_connection; /* among the free ones, or those that await a buffer */
	enum nvme_tcp_request_state state;
	nvme_status_t failure; /* to report once its data has gone by */
	bool is_rationed;      /* how its buffer was got */
	bool is_on_heap;       /* its buffer is not the pool's: see wants_heap() */
	uint32_t buffer_size;
	uint32_t received;
	void *spilled; /* its in-capsule data, on the heap while it has no buffer */
};

enum receive_state {
	RECEIVE_HEADER,
	RECEIVE_BLOCKED, /* with a command's header, until there is room for the command */
	RECEIVE_PADDING,
	RECEIVE_DATA,
	RECEIVE_DATA_DIGEST,
	RECEIVE_ENDED, /* everything is discarded */
};

struct pdu_receiver {
	enum receive_state state;
	uint32_t collected, expected; /* of the part that the state names */
	struct pdu_layout layout;
	struct nvme_tcp_request *request; /* the one that the PDU's data is for */
	uint8_t *data;			  /* where that goes; NULL to discard it */
	uint32_t data_digest;
	union pdu_header header;
};

enum path_change {
	KEEP_PATH,
	TO_XDP,
	TO_SOCKET
};

/* One at a time. The connection sends it back to the control thread when it is carried out. */
struct nvme_tcp_control_op {
	struct message message;

	/* To move. */
	struct worker *worker;
	enum path_change path;
	bool only_if_healthy;		       /* TO_XDP */
	const struct xdp_interface *interface; /* TO_XDP */
	struct route route;		       /* TO_XDP */
	const char *reason;		       /* TO_SOCKET */
	const char *failure;		       /* the answer; then it has not moved */

	/* To close. */
	uint64_t linger;
};

struct nvme_tcp_connection;

/* All run on the control thread, in this order but for `control_op_done`. */
struct nvme_tcp_connection_events {
	void (*connected)(
		struct nvme_tcp_connection *connection); /* an I/O queue now awaits a move */
	void (*ended)(struct nvme_tcp_connection *connection);
	void (*finished)(
		struct nvme_tcp_connection *connection); /* only an order may still touch it */
	void (*control_op_done)(struct nvme_tcp_connection *connection);
	void (*disconnect)(struct nvme_tcp_connection *connection); /* the target wants it closed */
};

struct nvme_tcp_connection {
	struct stream stream;
	struct target_queue queue;
	const struct nvme_tcp_options *options;
	struct pdu_format format;
	bool is_initialized, is_connected;
	struct pdu_receiver receiver;

	struct nvme_tcp_request *requests; /* a request's place here is its transfer tag */
	uint32_t request_count, requests_set_up;
	struct list free_requests, awaiting_buffer;
	uint32_t outstanding, executing, transfers, bulk_transfers;
	struct buffer_user buffers;
	uint64_t progressed_at; /* when its host last took or gave data */
	struct loop_task advance;
	counter_t commands, bytes;

	bool is_held; /* it takes no new PDU and starts nothing, because it is about to move */
	bool move_is_pending;
	struct loop_timer move_timer;
	struct nvme_tcp_request
		*held_connect; /* answered from the worker, on the path that it gets */
	bool has_ended, is_drained;

	struct worker *control;
	const struct nvme_tcp_connection_events *events;
	struct nvme_tcp_control_op control_op;
	struct message connected, ended, finished;
	char peer[ADDRESS_TEXT_SIZE];
};

/* For the owner. `connection` is zeroed but for `options`, `control` and `events`. */
int nvme_tcp_connection_open(struct nvme_tcp_connection *connection, struct target *target, int fd,
			     const struct target_address *listen_address,
			     const struct endpoints *endpoints);
void nvme_tcp_connection_destroy(struct nvme_tcp_connection *connection);

/* `worker` is where the connection is now. The order's fields are filled in. */
void nvme_tcp_connection_post_move(struct nvme_tcp_connection *connection, struct worker *worker);
void nvme_tcp_connection_post_close(struct nvme_tcp_connection *connection, struct worker *worker);

#define TCP_CLOSE_LINGER (2 * SECOND)

/* The rest is for the connection's own files, on its own thread. */

void nvme_tcp_connection_end(struct nvme_tcp_connection *connection, uint64_t linger);
void nvme_tcp_connection_note_connected(struct nvme_tcp_connection *connection);

/* Has whatever waits (a blocked command, buffers, a move, the end) looked at again, soon. */
static inline void nvme_tcp_connection_advance(struct nvme_tcp_connection *connection)
{
	loop_task_schedule(&connection->stream.worker->loop, &connection->advance);
}

void nvme_tcp_receive_init(struct nvme_tcp_connection *connection);
void nvme_tcp_receive_unblock(struct nvme_tcp_connection *connection);
void nvme_tcp_receive_stop(struct nvme_tcp_connection *connection);

int nvme_tcp_requests_init(struct nvme_tcp_connection *connection);
void nvme_tcp_requests_destroy(struct nvme_tcp_connection *connection);

/* Whether a command that is not admitted now ever will be, without more input. */
bool nvme_tcp_requests_can_make_room(const struct nvme_tcp_connection *connection);

/*
 * Takes a command with `capsule_length` bytes of data to follow, or returns NULL if there is no
 * room yet. The data goes to the request's buffer if it has one; then call
 * nvme_tcp_request_start().
 */
struct nvme_tcp_request *nvme_tcp_request_admit(struct nvme_tcp_connection *connection,
						const struct nvme_sqe *sqe,
						uint32_t capsule_length);
void nvme_tcp_request_start(struct nvme_tcp_connection *connection,
			    struct nvme_tcp_request *request);

/* Checks an H2CData header against its R2T. Returns its request, or NULL and a fault. */
struct nvme_tcp_request *nvme_tcp_request_for_data(struct nvme_tcp_connection *connection,
						   const struct pdu_transfer *pdu,
						   struct pdu_fault *fault);
void nvme_tcp_request_add_data(struct nvme_tcp_connection *connection,
			       struct nvme_tcp_request *request, uint32_t length);

void nvme_tcp_request_complete(struct target_request *completed);
void nvme_tcp_request_respond(struct nvme_tcp_connection *connection,
			      struct nvme_tcp_request *request);
void nvme_tcp_requests_grant_buffers(struct nvme_tcp_connection *connection);

void nvme_tcp_request_await_buffer(struct nvme_tcp_connection *connection,
				   struct nvme_tcp_request *request);

/* Drops every request that the target does not have. */
void nvme_tcp_requests_abandon(struct nvme_tcp_connection *connection);
