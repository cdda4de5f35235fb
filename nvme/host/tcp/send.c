/* SPDX-License-Identifier: BSD-3-Clause */
/* Command capsules and H2CData, in batches. */
#include "nvme/host/tcp/connection.h"
#include "nvme/host/tcp/tls.h"
#include "nvme/support/crc32c.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

/* Small enough that data which was read for its digest is still cached when it is sent. */
#define BATCH_BYTES (256 * KIB)
#define BATCHES_PER_SEND 4
#define VECTORS_PER_PDU 3 /* header, data, digest */
#define ARENA_PER_PDU (HOST_TCP_MAX_PREFIX + PDU_DIGEST_SIZE)

static bool is_write(const struct host_command *command)
{
	return nvme_sqe_direction(&command->sqe) == NVME_DIRECTION_TO_CONTROLLER;
}

void host_tcp_submit(struct nvmfx_queue *queue, uint16_t cid)
{
	struct host_tcp_connection *connection = host_tcp_connection_of(queue);
	struct host_command *command = &queue->commands[cid];
	struct host_tcp_command *state = &connection->commands[cid];
	bool in_capsule =
		is_write(command) && command->length && command->length <= queue->in_capsule_size;

	command->sqe.flags |= NVME_SQE_PSDT_SGL;
	command->sqe.sgl = (struct nvme_sgl){
		.length = command->length,
		.kind = in_capsule ? NVME_SGL_IN_CAPSULE : NVME_SGL_TRANSPORT,
	};
	*state = (struct host_tcp_command){.capsule_is_due = true};
	list_append(&connection->sender.outgoing, &state->link);
}

static void add_bytes(struct host_tcp_sender *sender, uint8_t *bytes, size_t length)
{
	struct iovec *next = &sender->vectors[sender->vector_count];

	sender->batched += length;
	if (sender->vector_count && (uint8_t *)next[-1].iov_base + next[-1].iov_len == bytes) {
		next[-1].iov_len += length;
	} else {
		*next = (struct iovec){bytes, length};
		sender->vector_count++;
	}
}

static uint8_t *arena_end(struct host_tcp_sender *sender)
{
	return sender->arena + sender->arena_used;
}

static void add_from_arena(struct host_tcp_sender *sender, size_t length)
{
	add_bytes(sender, arena_end(sender), length);
	sender->arena_used += length;
}

/* Adds the PDU whose header, but for the common part, is at the arena's end. */
static void add_pdu(struct host_tcp_connection *connection, enum pdu_type type, uint8_t flags,
		    uint8_t *data, uint32_t length)
{
	struct host_tcp_sender *sender = &connection->sender;

	add_from_arena(sender,
		       pdu_seal(arena_end(sender), type, flags, &connection->format, length));
	if (!length)
		return;
	add_bytes(sender, data, length);
	if (connection->format.digests & PDU_DIGEST_DATA) {
		uint32_t digest = crc32c(data, length);

		memcpy(arena_end(sender), &digest, sizeof(digest));
		add_from_arena(sender, sizeof(digest));
	}
}

static void add_capsule(struct host_tcp_connection *connection, const struct host_command *command,
			struct host_tcp_command *state)
{
	uint32_t length = command->sqe.sgl.kind == NVME_SGL_IN_CAPSULE ? command->length : 0;

	memcpy(arena_end(&connection->sender) + offsetof(struct pdu_command, sqe), &command->sqe,
	       sizeof(command->sqe));
	add_pdu(connection, PDU_COMMAND, 0, command->data, length);
	state->transferred = state->requested = length;
	state->capsule_is_due = false;
}

static void add_requested_data(struct host_tcp_connection *connection,
			       const struct host_command *command, struct host_tcp_command *state)
{
	const struct host_tcp_r2t *r2t = &state->r2ts[state->first_r2t];
	const struct pdu_transfer header = {
		.cid = command->sqe.cid,
		.tag = r2t->tag,
		.offset = state->transferred,
		.length = MIN(r2t->end - state->transferred, connection->max_h2c_data),
	};
	bool is_last = header.offset + header.length == r2t->end;

	memcpy(arena_end(&connection->sender), &header, sizeof(header));
	add_pdu(connection, PDU_H2C_DATA, is_last ? PDU_FLAG_LAST : 0,
		command->data + header.offset, header.length);
	state->transferred += header.length;
	if (is_last) {
		state->first_r2t = (state->first_r2t + 1) % HOST_TCP_MAX_R2TS;
		state->r2t_count--;
	}
}

static bool batch_has_room(const struct host_tcp_sender *sender)
{
	return sender->vector_count + VECTORS_PER_PDU <= HOST_TCP_BATCH_VECTORS &&
	       sender->arena_used + ARENA_PER_PDU <= HOST_TCP_ARENA_SIZE &&
	       sender->batched - sender->sent < BATCH_BYTES;
}

static void build_batch(struct host_tcp_connection *connection)
{
	struct host_tcp_sender *sender = &connection->sender;

	sender->first_vector = sender->vector_count = 0;
	sender->arena_used = 0;
	while (!list_is_empty(&sender->outgoing) && batch_has_room(sender)) {
		struct host_tcp_command *state =
			list_first(&sender->outgoing, struct host_tcp_command, link);
		const struct host_command *command =
			&connection->queue.commands[state - connection->commands];

		if (state->capsule_is_due)
			add_capsule(connection, command, state);
		else
			add_requested_data(connection, command, state);
		state->sent_at = sender->batched;
		if (!state->r2t_count)
			list_remove(&state->link);
	}
}

static void drop_sent_bytes(struct host_tcp_sender *sender, size_t length)
{
	struct iovec *vector = &sender->vectors[sender->first_vector];

	for (; length >= vector->iov_len; vector++)
		length -= vector->iov_len;
	vector->iov_base = (uint8_t *)vector->iov_base + length;
	vector->iov_len -= length;
	sender->first_vector = vector - sender->vectors;
}

static void check_send_failure(struct host_tcp_connection *connection)
{
	/* If the target has hung up, `receive` finds what it sent last, and then EOF. */
	if (errno != EAGAIN && errno != EINTR && errno != EPIPE && errno != ECONNRESET)
		host_tcp_fail(connection, errno);
}

/* Returns whether the socket may take more. */
static bool send_batch(struct host_tcp_connection *connection)
{
	struct host_tcp_sender *sender = &connection->sender;
	const struct msghdr message = {
		.msg_iov = &sender->vectors[sender->first_vector],
		.msg_iovlen = sender->vector_count - sender->first_vector,
	};
	ssize_t sent = unlikely(connection->tls)
			       ? host_tls_send(connection, message.msg_iov, message.msg_iovlen)
			       : sendmsg(connection->socket, &message, MSG_NOSIGNAL);

	if (sent < 0) {
		check_send_failure(connection);
		return false;
	}
	sender->sent += sent;
	if (sender->sent == sender->batched)
		return true;
	drop_sent_bytes(sender, sent);
	return connection->tls && !host_tls_has_output(connection);
}

void host_tcp_send(struct nvmfx_queue *queue)
{
	struct host_tcp_connection *connection = host_tcp_connection_of(queue);
	struct host_tcp_sender *sender = &connection->sender;

	if (unlikely(connection->tls) && !host_tls_flush(connection)) {
		check_send_failure(connection);
		return;
	}
	for (unsigned batches = 0; batches < BATCHES_PER_SEND; batches++) {
		if (sender->sent == sender->batched) {
			if (list_is_empty(&sender->outgoing))
				return;
			build_batch(connection);
		}
		if (!send_batch(connection))
			return;
	}
}
