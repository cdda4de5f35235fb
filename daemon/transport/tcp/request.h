/* SPDX-License-Identifier: BSD-3-Clause */
/* One command on an NVMe/TCP connection. Everything here runs on the connection's thread. */
#pragma once

#include "daemon/transport/tcp/connection.h"

#include <string.h>

/* The most that one command adds to the send queue: C2HData, padded, its digest and a response. */
#define PIECES_PER_COMMAND 3
#define HEADER_BYTES_PER_COMMAND                                                                   \
	(PDU_MAX_HEADER_SIZE + sizeof(struct pdu_response) + 2 * (size_t)PDU_DIGEST_SIZE)

/* Each state is named for what the request waits for. */
enum nvme_tcp_request_state {
	REQUEST_FREE,
	REQUEST_AWAITS_CAPSULE,	 /* the rest of its command PDU */
	REQUEST_AWAITS_BUFFER,	 /* or, before that, its rate limit: see buffer_queue.h */
	REQUEST_AWAITS_H2C_DATA, /* the host's answer to its R2T */
	REQUEST_AWAITS_TARGET,	 /* its completion */
};

struct nvme_tcp_request {
	struct transport_request base;
	struct list in_free;
	enum nvme_tcp_request_state state;
	uint32_t received; /* bytes of H2CData */
	bool is_answered;  /* the header of an H2CData PDU has come */
};

/* request.c */

extern const struct buffer_queue_ops nvme_tcp_buffer_ops;

/*
 * Takes a command with `capsule_length` bytes of data to follow, or returns NULL if there is no
 * room yet. Put that data in the request's buffer, and then call nvme_tcp_request_start().
 */
struct nvme_tcp_request *nvme_tcp_request_admit(struct nvme_tcp_connection *connection,
						const struct nvme_sqe *sqe,
						uint32_t capsule_length);

/* For in-capsule data, or that of a revoked R2T. After false, the connection's input must pause. */
bool nvme_tcp_request_get_input_buffer(struct nvme_tcp_connection *connection,
				       struct nvme_tcp_request *request, const struct nvme_sqe *sqe,
				       uint32_t length);

void nvme_tcp_request_start(struct nvme_tcp_connection *connection,
			    struct nvme_tcp_request *request);
void nvme_tcp_request_execute(struct nvme_tcp_connection *connection,
			      struct nvme_tcp_request *request);
void nvme_tcp_request_complete(struct target_request *completed);
void nvme_tcp_request_repeat(struct target_request *read);
void nvme_tcp_request_respond(struct nvme_tcp_connection *connection,
			      struct nvme_tcp_request *request);

/* r2t.c */

void nvme_tcp_r2t_send(struct nvme_tcp_connection *connection, struct nvme_tcp_request *request);

/* For a request whose R2T was sent before an upgrade. Without data, its buffer was revoked. */
void nvme_tcp_r2t_inherit(struct nvme_tcp_connection *connection, struct nvme_tcp_request *request);

/* Checks an H2CData header against its R2T. Returns its request, or NULL and a fault. */
struct nvme_tcp_request *nvme_tcp_r2t_match(struct nvme_tcp_connection *connection,
					    const struct pdu_transfer *pdu,
					    struct pdu_fault *fault);

/* Takes back the buffers of R2Ts that have had no answer. The R2Ts themselves stay valid. */
void nvme_tcp_r2t_revoke_buffers(struct nvme_tcp_connection *connection);

/* Before an H2CData PDU's data is read. Returns false if it has to wait for a buffer. */
bool nvme_tcp_r2t_ensure_buffer(struct nvme_tcp_connection *connection,
				struct nvme_tcp_request *request);

/* An H2CData PDU's data is in the buffer. After the last one, the request executes. */
void nvme_tcp_r2t_data_received(struct nvme_tcp_connection *connection,
				struct nvme_tcp_request *request, uint32_t length);

/* request_table.c */

int nvme_tcp_requests_init(struct nvme_tcp_connection *connection);
void nvme_tcp_requests_destroy(struct nvme_tcp_connection *connection);

/* Adds a request that has never been used to the free list. */
void nvme_tcp_requests_grow(struct nvme_tcp_connection *connection);

/* Lets the requests from before an upgrade go on, once the connection has its thread. */
void nvme_tcp_requests_take_up_inherited(struct nvme_tcp_connection *connection);

/* Whether a command that is not admitted now ever will be, without more input. */
bool nvme_tcp_requests_can_make_room(const struct nvme_tcp_connection *connection);

/* Drops every request that the target does not have. */
void nvme_tcp_requests_abandon(struct nvme_tcp_connection *connection);

/* The bytes of answers that are not in the stream's queue, since TLS has yet to seal them. */
static inline size_t nvme_tcp_unsealed_length(const struct nvme_tcp_connection *connection)
{
	return unlikely(connection->tls) ? connection->answers->length : 0;
}

/* Until its Connect has succeeded, a queue holds one command. */
static inline bool nvme_tcp_has_free_request(const struct nvme_tcp_connection *connection)
{
	return connection->outstanding <
	       (likely(connection->is_connected) ? connection->request_count : 1);
}

static inline void nvme_tcp_request_free(struct nvme_tcp_connection *connection,
					 struct nvme_tcp_request *request)
{
	buffer_queue_put(&connection->buffers, &request->base);
	request->state = REQUEST_FREE;
	list_prepend(&connection->free_requests, &request->in_free);
	connection->outstanding--;
}

/* Adds a PDU's header, digest and padding to the send queue. Fills in the common header. */
static ALWAYS_INLINE void nvme_tcp_send_header(struct nvme_tcp_connection *connection,
					       enum pdu_type type, uint8_t flags,
					       const void *header, size_t header_size,
					       uint32_t data_length)
{
	uint8_t *pdu = send_queue_add_headers(
		connection->answers, pdu_prefix_size(type, &connection->format, data_length));

	memcpy(pdu, header, header_size);
	pdu_seal(pdu, type, flags, &connection->format, data_length);
}
