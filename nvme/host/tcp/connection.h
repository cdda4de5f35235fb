/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The initiator's NVMe/TCP transport: one non-blocking kernel socket for each queue.
 *
 * Sending gathers a batch: headers go side by side into an arena, data is pointed at where it is,
 * and one sendmsg() takes it all. Receiving takes many small PDUs with one system call and copies
 * their data out while it is in the cache; large data goes straight to its buffer.
 */
#pragma once

#include "nvme/host/connector.h"
#include "nvme/tcp/pdu.h"

#include <sys/uio.h>

#define HOST_TCP_MAX_R2TS 4 /* R2Ts outstanding for one command */
#define HOST_TCP_BATCH_VECTORS 256
#define HOST_TCP_ARENA_SIZE (16 * KIB)
#define HOST_TCP_STAGING_SIZE (128 * KIB)
#define HOST_TCP_MAX_PREFIX 256 /* a header and its padding: PDO is one byte */

/* What one R2T asked for, up to `end`. It starts where the one before it ended. */
struct host_tcp_r2t {
	uint32_t end;
	uint16_t tag;
};

/* The transport's side of the command with the same index. */
struct host_tcp_command {
	struct list link;     /* in `outgoing` while it has a PDU to add to a batch */
	uint64_t sent_at;     /* the stream position after its latest PDU */
	uint32_t transferred; /* bytes received, or put in a batch */
	uint32_t requested;
	bool capsule_is_due;
	bool has_bad_digest;
	uint8_t first_r2t, r2t_count;
	struct host_tcp_r2t r2ts[HOST_TCP_MAX_R2TS];
};

struct host_tcp_sender {
	struct list outgoing;
	uint64_t batched, sent; /* stream positions */
	unsigned first_vector, vector_count;
	size_t arena_used;
	struct iovec vectors[HOST_TCP_BATCH_VECTORS];
	uint8_t arena[HOST_TCP_ARENA_SIZE];
};

/* Which part of a PDU the next byte belongs to. */
enum host_tcp_receive_state {
	HOST_TCP_RECEIVE_HEADER,
	HOST_TCP_RECEIVE_DATA,
	HOST_TCP_RECEIVE_DATA_DIGEST,
};

struct host_tcp_receiver {
	enum host_tcp_receive_state state;
	union pdu_header header;
	struct pdu_layout layout;
	uint8_t *sink; /* where the rest of the data goes */
	uint32_t sink_room;
	bool data_is_large;	  /* in the latest C2HData, and so probably in the next */
	size_t unfinished_length; /* of a header or digest that the last receive cut short */
	uint8_t unfinished[HOST_TCP_MAX_PREFIX];
};

struct host_tcp_connection {
	struct nvmfx_queue queue;
	int socket;
	struct host_tls *tls; /* NULL without TLS */
	struct pdu_format format;
	uint32_t max_h2c_data;
	struct host_tcp_sender sender;
	struct host_tcp_receiver receiver;
	struct host_tcp_command commands[];
};

static inline struct host_tcp_connection *host_tcp_connection_of(const struct nvmfx_queue *queue)
{
	return container_of(queue, struct host_tcp_connection, queue);
}

/* The calling thread's receive buffer, for use within one call. NULL without memory. */
uint8_t *host_tcp_staging(void);

void host_tcp_submit(struct nvmfx_queue *queue, uint16_t cid);
void host_tcp_send(struct nvmfx_queue *queue);
void host_tcp_receive(struct nvmfx_queue *queue);

/* Blocks until some bytes have come from the socket. Returns 0 if the queue has failed. */
size_t host_tcp_receive_some(struct host_tcp_connection *connection, uint8_t *bytes, size_t room,
			     const struct host_connector *connector);

/* Fails the queue for what the target sent, and tells the target if that needs no waiting. */
void host_tcp_terminate(struct host_tcp_connection *connection, const struct pdu_fault *fault,
			const void *header, uint32_t header_length);

/* Fails the queue for a socket's errno, or 0 for the end of the stream. */
void host_tcp_fail(struct host_tcp_connection *connection, int cause);
