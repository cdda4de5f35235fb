/* SPDX-License-Identifier: BSD-3-Clause */
/* Responses, C2HData and R2T. Nothing from the target is used before it is checked here. */
#include "nvme/host/tcp/connection.h"
#include "nvme/host/tcp/tls.h"
#include "nvme/support/crc32c.h"
#include "nvme/tls/record.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#define LARGE_DATA (32 * KIB) /* from here on, a copy costs more than a system call */
#define LOOKAHEAD 512	      /* a digest, a response, and the next header with its padding */
#define JOINING_SIZE (HOST_TCP_MAX_PREFIX + TLS_MAX_CONTENT)

static bool fail_sequence(struct pdu_fault *fault, const char *cause)
{
	return pdu_fail(fault, PDU_FATAL_SEQUENCE, 0, cause);
}

static bool is_sending(const struct host_tcp_connection *connection,
		       const struct host_tcp_command *state)
{
	return list_is_linked(&state->link) || state->sent_at > connection->sender.sent;
}

/* SPDK's target sends only the message, however much room the command gives. */
static bool may_be_short(const struct host_command *command)
{
	return command->sqe.opcode == nvme_admin_fabrics &&
	       command->sqe.fctype == nvme_fabrics_type_auth_receive;
}

static bool complete(struct host_tcp_connection *connection, uint16_t cid, nvme_status_t status,
		     uint64_t result, struct pdu_fault *fault)
{
	const struct host_tcp_command *state = &connection->commands[cid];
	const struct host_command *command = &connection->queue.commands[cid];

	/* Its buffer must not go back to the caller while a batch points at it. */
	if (unlikely(is_sending(connection, state)))
		return fail_sequence(fault, "a command completed while it was being sent");
	if (likely(status == NVME_SC_SUCCESS)) {
		if (unlikely(state->transferred != command->length) && !may_be_short(command))
			return fail_sequence(fault, "a command succeeded without all of its data");
		if (unlikely(state->has_bad_digest))
			status = NVME_SC_TRAN_TPORT_ERROR;
	}
	host_queue_complete(&connection->queue, cid, status, result);
	return true;
}

static bool handle_response(struct host_tcp_connection *connection, const struct nvme_cqe *cqe,
			    struct pdu_fault *fault)
{
	if (unlikely(!host_queue_find(&connection->queue, cqe->cid)))
		return pdu_fail_field(fault, response.cqe.cid, "a response to no command");
	return complete(connection, cqe->cid, nvme_cqe_status(cqe), cqe->result, fault);
}

/* Checks a C2HData or an R2T against its command. Both must go through the buffer in order. */
static bool check_transfer(struct host_tcp_connection *connection,
			   const struct pdu_transfer *transfer, enum nvme_direction direction,
			   struct pdu_fault *fault)
{
	const struct host_command *command = host_queue_find(&connection->queue, transfer->cid);

	if (unlikely(!command || connection->commands[transfer->cid].capsule_is_due))
		return pdu_fail_field(fault, transfer.cid, "a transfer for no command");
	if (unlikely(nvme_sqe_direction(&command->sqe) != direction))
		return fail_sequence(fault, "a transfer in the wrong direction");

	const struct host_tcp_command *state = &connection->commands[transfer->cid];
	uint32_t next = direction == NVME_DIRECTION_TO_HOST ? state->transferred : state->requested;

	if (unlikely((uint64_t)transfer->offset + transfer->length > command->length))
		return pdu_fail(fault, PDU_FATAL_OUT_OF_RANGE, 0,
				"a transfer beyond the command's buffer");
	if (unlikely(transfer->offset != next))
		return fail_sequence(fault, "a transfer out of order");
	if (unlikely(!transfer->length))
		return pdu_fail_field(fault, transfer.length, "a transfer of nothing");
	return true;
}

static bool handle_r2t(struct host_tcp_connection *connection, const struct pdu_transfer *r2t,
		       struct pdu_fault *fault)
{
	if (!check_transfer(connection, r2t, NVME_DIRECTION_TO_CONTROLLER, fault))
		return false;

	struct host_tcp_command *state = &connection->commands[r2t->cid];

	if (unlikely(state->r2t_count == HOST_TCP_MAX_R2TS))
		return pdu_fail(fault, PDU_FATAL_LIMIT_EXCEEDED, 0, "more R2Ts than MAXR2T allows");
	state->requested += r2t->length;
	state->r2ts[(state->first_r2t + state->r2t_count++) % HOST_TCP_MAX_R2TS] =
		(struct host_tcp_r2t){.end = state->requested, .tag = r2t->tag};
	if (!list_is_linked(&state->link))
		list_append(&connection->sender.outgoing, &state->link);
	return true;
}

/* The success flag is taken even with SQ flow control on, because SPDK's target sends it so. */
static bool begin_data(struct host_tcp_connection *connection, const struct pdu_transfer *data,
		       struct pdu_fault *fault)
{
	struct host_tcp_receiver *receiver = &connection->receiver;

	if (!check_transfer(connection, data, NVME_DIRECTION_TO_HOST, fault))
		return false;
	if (unlikely((data->common.flags & (PDU_FLAG_SUCCESS | PDU_FLAG_LAST)) == PDU_FLAG_SUCCESS))
		return pdu_fail_field(fault, common.flags, "SUCCESS without LAST_PDU");
	receiver->sink = connection->queue.commands[data->cid].data + data->offset;
	receiver->sink_room = data->length;
	receiver->data_is_large = data->length >= LARGE_DATA;
	receiver->state = HOST_TCP_RECEIVE_DATA;
	return true;
}

static bool end_data(struct host_tcp_connection *connection, struct pdu_fault *fault)
{
	const struct pdu_transfer *data = &connection->receiver.header.transfer;

	connection->receiver.state = HOST_TCP_RECEIVE_HEADER;
	connection->commands[data->cid].transferred += data->length;
	return !(data->common.flags & PDU_FLAG_SUCCESS) ||
	       complete(connection, data->cid, NVME_SC_SUCCESS, 0, fault);
}

static void handle_termination(struct host_tcp_connection *connection,
			       const struct pdu_terminate *request)
{
	static const char *const causes[] = {
		[PDU_FATAL_INVALID_FIELD] = "invalid PDU header field",
		[PDU_FATAL_SEQUENCE] = "PDU sequence error",
		[PDU_FATAL_HEADER_DIGEST] = "header digest error",
		[PDU_FATAL_OUT_OF_RANGE] = "data transfer out of range",
		[PDU_FATAL_LIMIT_EXCEEDED] = "data transfer limit exceeded",
		[PDU_FATAL_UNSUPPORTED] = "unsupported parameter",
	};
	uint16_t status = request->status;

	error_set(&connection->queue.failure, -ECONNABORTED,
		  "the target terminated the connection: %s (FES 0x%x, FEI 0x%x)",
		  status && status < ARRAY_SIZE(causes) ? causes[status] : "unknown cause", status,
		  request->information);
}

static bool handle_header(struct host_tcp_connection *connection, struct pdu_fault *fault)
{
	const union pdu_header *header = &connection->receiver.header;

	switch (header->common.type) {
	case PDU_C2H_DATA:
		return begin_data(connection, &header->transfer, fault);
	case PDU_RESPONSE:
		return handle_response(connection, &header->response.cqe, fault);
	case PDU_R2T:
		return handle_r2t(connection, &header->transfer, fault);
	case PDU_C2H_TERMINATE:
		handle_termination(connection, &header->terminate);
		return true;
	default:
		return fail_sequence(fault, "a second ICResp");
	}
}

/* Each take_ function returns how many bytes it used: 0 if it needs more, or on a fault. */

static size_t take_header(struct host_tcp_connection *connection, const uint8_t *bytes,
			  size_t length, struct pdu_fault *fault)
{
	struct host_tcp_receiver *receiver = &connection->receiver;
	union pdu_header *header = &receiver->header;

	if (length < sizeof(header->common))
		return 0;
	memcpy(&header->common, bytes, sizeof(header->common));
	receiver->layout.header = sizeof(header->common);

	uint32_t size =
		pdu_header_size(&header->common, &connection->format, PDU_FROM_CONTROLLER, fault);

	if (!size || length < size)
		return 0;
	memcpy(header, bytes, size);
	if (!pdu_check_header(header, &connection->format, &receiver->layout, fault))
		return 0;
	size += receiver->layout.padding;
	return length >= size && handle_header(connection, fault) ? size : 0;
}

static void advance_sink(struct host_tcp_connection *connection, size_t length,
			 struct pdu_fault *fault)
{
	struct host_tcp_receiver *receiver = &connection->receiver;

	receiver->sink += length;
	receiver->sink_room -= length;
	if (receiver->sink_room)
		return;
	if (receiver->layout.data_digest)
		receiver->state = HOST_TCP_RECEIVE_DATA_DIGEST;
	else
		end_data(connection, fault);
}

static size_t take_data(struct host_tcp_connection *connection, const uint8_t *bytes, size_t length,
			struct pdu_fault *fault)
{
	length = MIN(length, connection->receiver.sink_room);
	memcpy(connection->receiver.sink, bytes, length);
	advance_sink(connection, length, fault);
	return length;
}

/* A wrong data digest fails its command and leaves the connection alone. */
static size_t take_data_digest(struct host_tcp_connection *connection, const uint8_t *bytes,
			       size_t length, struct pdu_fault *fault)
{
	const struct host_tcp_receiver *receiver = &connection->receiver;
	uint32_t digest;

	if (length < sizeof(digest))
		return 0;
	memcpy(&digest, bytes, sizeof(digest));
	if (digest != crc32c(receiver->sink - receiver->layout.data, receiver->layout.data))
		connection->commands[receiver->header.transfer.cid].has_bad_digest = true;
	end_data(connection, fault);
	return sizeof(digest);
}

static void parse_staged(struct host_tcp_connection *connection, const uint8_t *bytes,
			 size_t length, struct pdu_fault *fault)
{
	struct host_tcp_receiver *receiver = &connection->receiver;

	while (length && !fault->cause && !connection->queue.failure.code) {
		size_t used;

		if (receiver->state == HOST_TCP_RECEIVE_HEADER)
			used = take_header(connection, bytes, length, fault);
		else if (receiver->state == HOST_TCP_RECEIVE_DATA)
			used = take_data(connection, bytes, length, fault);
		else
			used = take_data_digest(connection, bytes, length, fault);
		if (!used)
			break;
		bytes += used;
		length -= used;
	}
	/* More is left only after a fault. */
	receiver->unfinished_length = MIN(length, sizeof(receiver->unfinished));
	memcpy(receiver->unfinished, bytes, receiver->unfinished_length);
}

static bool has_received(struct host_tcp_connection *connection, ssize_t received)
{
	if (!received || (received < 0 && errno != EAGAIN && errno != EINTR))
		host_tcp_fail(connection, received ? errno : 0);
	return received > 0;
}

/* The start of `staging` joins a record's content to a header that the last one cut short. */
static void receive_records(struct host_tcp_connection *connection, uint8_t *staging,
			    struct pdu_fault *fault)
{
	const struct host_tcp_receiver *receiver = &connection->receiver;
	ssize_t received = recv(connection->socket, staging + JOINING_SIZE,
				HOST_TCP_STAGING_SIZE - JOINING_SIZE, 0);

	if (!has_received(connection, received))
		return;
	for (struct iovec input = {staging + JOINING_SIZE, received}, content;
	     !fault->cause && !connection->queue.failure.code &&
	     host_tls_next_content(connection, &input, &content);) {
		size_t kept = receiver->unfinished_length;

		if (kept) {
			memcpy(staging, receiver->unfinished, kept);
			memcpy(staging + kept, content.iov_base, content.iov_len);
		}
		parse_staged(connection, kept ? staging : content.iov_base, kept + content.iov_len,
			     fault);
	}
}

static void receive_plain(struct host_tcp_connection *connection, uint8_t *staging,
			  struct pdu_fault *fault)
{
	struct host_tcp_receiver *receiver = &connection->receiver;
	size_t kept = receiver->unfinished_length;
	size_t room = receiver->data_is_large ? LOOKAHEAD : HOST_TCP_STAGING_SIZE - kept;
	struct iovec vectors[] = {{receiver->sink, receiver->sink_room}, {staging + kept, room}};
	struct msghdr message = {.msg_iov = vectors, .msg_iovlen = ARRAY_SIZE(vectors)};
	ssize_t received = receiver->sink_room
				   ? recvmsg(connection->socket, &message, 0)
				   : recv(connection->socket, vectors[1].iov_base, room, 0);

	if (!has_received(connection, received))
		return;

	size_t placed = MIN((size_t)received, receiver->sink_room);

	if (placed)
		advance_sink(connection, placed, fault);
	memcpy(staging, receiver->unfinished, kept);
	parse_staged(connection, staging, kept + received - placed, fault);
	/* Where no more large data follows, go back to large receives. */
	if (receiver->state == HOST_TCP_RECEIVE_HEADER && received - placed == room)
		receiver->data_is_large = false;
}

void host_tcp_receive(struct nvmfx_queue *queue)
{
	struct host_tcp_connection *connection = host_tcp_connection_of(queue);
	const struct host_tcp_receiver *receiver = &connection->receiver;
	uint8_t *staging = host_tcp_staging();
	struct pdu_fault fault = {0};

	if (unlikely(!staging))
		host_tcp_fail(connection, ENOMEM);
	else if (unlikely(connection->tls))
		receive_records(connection, staging, &fault);
	else
		receive_plain(connection, staging, &fault);
	if (unlikely(fault.cause))
		host_tcp_terminate(connection, &fault, &receiver->header, receiver->layout.header);
}
