/* SPDX-License-Identifier: BSD-3-Clause */
/* Turns a stream's bytes into checked PDUs. They may come in pieces of any size, on either path. */
#include "daemon/net/engine/checksum.h"
#include "daemon/transport/tcp/handshake.h"
#include "daemon/transport/tcp/request.h"
#include "nvme/support/crc32c.h"
#include "nvme/support/log.h"
#include "nvme/target/core/secure_channel.h"

#include <string.h>

#define PDU_FORMAT_VERSION 0
#define TLS_HANDSHAKE_RECORD 0x16 /* no PDU has this type */

static struct nvme_tcp_connection *from_reader(struct stream_reader *reader)
{
	return container_of(reader, struct nvme_tcp_connection, stream.reader);
}

static void expect(struct pdu_receiver *receiver, enum receive_state state, uint32_t length)
{
	receiver->state = state;
	receiver->collected = 0;
	receiver->expected = length;
}

static void expect_next_pdu(struct pdu_receiver *receiver)
{
	expect(receiver, RECEIVE_HEADER, sizeof(struct pdu_common));
}

void nvme_tcp_receive_stop(struct nvme_tcp_connection *connection)
{
	connection->receiver.state = RECEIVE_ENDED;
	connection->stream.reader.sink_room = 0;
}

/* Sends a C2HTermReq that quotes the current header, and ends the connection. */
static void terminate(struct nvme_tcp_connection *connection, const struct pdu_fault *fault)
{
	const struct pdu_receiver *receiver = &connection->receiver;
	uint32_t header_length =
		MAX(receiver->header.common.header_length, sizeof(struct pdu_common));
	uint8_t pdu[PDU_MAX_TERMINATE_SIZE];
	uint32_t size = pdu_build_terminate(pdu, PDU_FROM_CONTROLLER, fault, &receiver->header,
					    MIN(receiver->collected, header_length));

	log_warning_by_cause(fault->cause, "%s: closing the connection: %s", connection->peer,
			     fault->cause);
	counter_add(&connection->stream.worker->counters.pdu_errors, 1);
	memcpy(send_queue_add_headers(connection->answers, size), pdu, size);
	nvme_tcp_connection_end(connection, NVME_TCP_CLOSE_LINGER);
}

static bool initialize(struct nvme_tcp_connection *connection, struct pdu_fault *fault)
{
	const struct pdu_initialize *request = &connection->receiver.header.initialize;

	if (request->version != PDU_FORMAT_VERSION)
		return pdu_fail(fault, PDU_FATAL_UNSUPPORTED,
				offsetof(struct pdu_initialize, version),
				"unsupported PDU format version");
	if (request->alignment > PDU_MAX_ALIGNMENT_CODE)
		return pdu_fail_field(fault, initialize.alignment, "HPDA is out of range");
	connection->is_initialized = true;
	connection->format.send_alignment = request->alignment;
	connection->format.digests = request->digests & (PDU_DIGEST_HEADER | PDU_DIGEST_DATA);

	/* One R2T asks for all of a command's data, which suits any MAXR2T. */
	struct pdu_initialize response = {
		.version = PDU_FORMAT_VERSION,
		.digests = connection->format.digests,
		.max_h2c_data = connection->options->limits.max_io_size,
	};

	pdu_seal(&response, PDU_IC_RESPONSE, 0, &connection->format, 0);
	memcpy(send_queue_add_headers(connection->answers, sizeof(response)), &response,
	       sizeof(response));
	stream_send_soon(&connection->stream);
	expect_next_pdu(&connection->receiver);
	return true;
}

static void finish_pdu(struct nvme_tcp_connection *connection)
{
	struct pdu_receiver *receiver = &connection->receiver;

	expect_next_pdu(receiver);
	if (receiver->header.common.type == PDU_COMMAND)
		nvme_tcp_request_start(connection, receiver->request);
	else
		nvme_tcp_r2t_data_received(connection, receiver->request, receiver->layout.data);
}

static void begin_data(struct nvme_tcp_connection *connection)
{
	struct pdu_receiver *receiver = &connection->receiver;

	expect(receiver, RECEIVE_DATA, receiver->layout.data);
	connection->stream.reader.sink = receiver->data;
	connection->stream.reader.sink_room = receiver->data ? receiver->layout.data : 0;
}

static void begin_body(struct nvme_tcp_connection *connection, struct nvme_tcp_request *request,
		       uint32_t offset)
{
	struct pdu_receiver *receiver = &connection->receiver;

	receiver->request = request;
	if (!receiver->layout.data) {
		finish_pdu(connection);
		return;
	}

	uint8_t *data = transport_request_data(&request->base);

	receiver->data = data ? data + offset : NULL;
	if (unlikely(receiver->layout.padding))
		expect(receiver, RECEIVE_PADDING, receiver->layout.padding);
	else
		begin_data(connection);
}

static uint32_t capsule_data_limit(const struct nvme_tcp_connection *connection)
{
	bool is_io_command = connection->queue.qid &&
			     connection->receiver.header.command.sqe.opcode != nvme_admin_fabrics;

	return is_io_command ? connection->options->limits.in_capsule_data_size
			     : PDU_ADMIN_IN_CAPSULE_SIZE;
}

static void block(struct nvme_tcp_connection *connection)
{
	connection->receiver.state = RECEIVE_BLOCKED;
	stopwatch_start(&connection->buffers.input_is_blocked, connection->stream.worker->loop.now);
	target_queue_pause_input(&connection->queue, true);
}

static bool begin_h2c_data(struct nvme_tcp_connection *connection, struct pdu_fault *fault)
{
	const struct pdu_transfer *pdu = &connection->receiver.header.transfer;
	struct nvme_tcp_request *request = nvme_tcp_r2t_match(connection, pdu, fault);

	if (!request)
		return false;
	if (likely(nvme_tcp_r2t_ensure_buffer(connection, request)))
		begin_body(connection, request, pdu->offset);
	else
		block(connection);
	return true;
}

static ALWAYS_INLINE bool begin_command(struct nvme_tcp_connection *connection, bool was_blocked,
					struct pdu_fault *fault)
{
	struct pdu_receiver *receiver = &connection->receiver;

	if (unlikely(receiver->layout.data > capsule_data_limit(connection)))
		return pdu_fail(fault, PDU_FATAL_LIMIT_EXCEEDED, 0, "too much in-capsule data");

	struct nvme_tcp_request *request = nvme_tcp_request_admit(
		connection, &receiver->header.command.sqe, receiver->layout.data);

	if (likely(request)) {
		if (was_blocked)
			transport_request_backdate(&request->base,
						   connection->buffers.input_is_blocked.started_at);
		begin_body(connection, request, 0);
		return true;
	}
	if (!nvme_tcp_requests_can_make_room(connection))
		return pdu_fail(fault, PDU_FATAL_SEQUENCE, 0, "more commands than the queue holds");
	block(connection);
	return true;
}

static bool begin_pdu(struct nvme_tcp_connection *connection, struct pdu_fault *fault)
{
	const union pdu_header *header = &connection->receiver.header;
	enum pdu_type type = header->common.type;

	if (unlikely(type == PDU_H2C_TERMINATE)) {
		/* Never answered, not even if it is malformed. */
		log_warning("%s: the host closed the connection with fatal error status %#x",
			    connection->peer, header->terminate.status);
		nvme_tcp_connection_end(connection, NVME_TCP_CLOSE_LINGER);
		return true;
	}
	if (!pdu_check_header(header, &connection->format, &connection->receiver.layout, fault))
		return false;
	if (unlikely(connection->is_initialized == (type == PDU_IC_REQUEST)))
		return pdu_fail(fault, PDU_FATAL_SEQUENCE, 0, "ICReq must come first, and once");
	if (likely(type == PDU_COMMAND))
		return begin_command(connection, false, fault);
	if (type == PDU_IC_REQUEST)
		return initialize(connection, fault);
	return begin_h2c_data(connection, fault);
}

static void refuse_header(struct nvme_tcp_connection *connection, const struct pdu_fault *fault)
{
	if (connection->receiver.header.common.type == PDU_H2C_TERMINATE)
		nvme_tcp_connection_end(connection, NVME_TCP_CLOSE_LINGER);
	else
		terminate(connection, fault);
}

static inline void common_header_collected(struct nvme_tcp_connection *connection)
{
	struct pdu_receiver *receiver = &connection->receiver;
	struct pdu_fault fault;

	receiver->expected = pdu_header_size(&receiver->header.common, &connection->format,
					     PDU_FROM_HOST, &fault);
	if (unlikely(!receiver->expected))
		refuse_header(connection, &fault);
}

static void header_collected(struct nvme_tcp_connection *connection)
{
	struct pdu_fault fault;

	if (unlikely(!begin_pdu(connection, &fault)))
		refuse_header(connection, &fault);
}

/*
 * The usual case: `bytes` is at least as long as any header. Only the header is copied, since the
 * connection is in core files and a host's data must not be.
 */
static size_t take_whole_header(struct nvme_tcp_connection *connection, const uint8_t *bytes)
{
	struct pdu_receiver *receiver = &connection->receiver;

	memcpy(&receiver->header, bytes, sizeof(struct pdu_common));
	receiver->collected = sizeof(struct pdu_common);
	common_header_collected(connection);

	uint32_t size = receiver->expected;

	if (likely(size)) {
		if (size == sizeof(struct pdu_command)) /* a copy of constant size is inlined */
			memcpy(&receiver->header, bytes, sizeof(struct pdu_command));
		else
			memcpy(&receiver->header, bytes, size);
		receiver->collected = size;
		header_collected(connection);
	}
	return size;
}

static void check_data_digest(struct nvme_tcp_connection *connection)
{
	struct pdu_receiver *receiver = &connection->receiver;

	if (!receiver->data ||
	    likely(crc32c(receiver->data, receiver->layout.data) == receiver->data_digest))
		return;
	log_warning("%s: wrong data digest; the command fails and the host may retry it",
		    connection->peer);
	counter_add(&connection->stream.worker->counters.data_digest_errors, 1);
	receiver->request->base.failure = NVME_SC_TRAN_TPORT_ERROR;
}

/* In-capsule data nearly always comes in the same pass as its command. */
static void time_capsule(struct nvme_tcp_connection *connection)
{
	struct target_request *target = &connection->receiver.request->base.target;
	uint64_t now = connection->stream.worker->loop.now;

	if (unlikely(now != target->admitted_at))
		request_add_other_time(target, WAIT_NETWORK, now);
}

static void part_collected(struct nvme_tcp_connection *connection)
{
	struct pdu_receiver *receiver = &connection->receiver;

	if (receiver->state == RECEIVE_HEADER && receiver->expected == sizeof(struct pdu_common)) {
		common_header_collected(connection);
	} else if (receiver->state == RECEIVE_HEADER) {
		header_collected(connection);
	} else if (receiver->state == RECEIVE_PADDING) {
		begin_data(connection);
	} else if (receiver->state == RECEIVE_DATA && receiver->layout.data_digest) {
		expect(receiver, RECEIVE_DATA_DIGEST, PDU_DIGEST_SIZE);
	} else {
		if (receiver->state == RECEIVE_DATA_DIGEST)
			check_data_digest(connection);
		if (receiver->header.common.type == PDU_COMMAND)
			time_capsule(connection);
		finish_pdu(connection);
	}
}

static void count_collected(struct nvme_tcp_connection *connection, size_t length)
{
	connection->receiver.collected += length;
	if (connection->receiver.collected == connection->receiver.expected)
		part_collected(connection);
}

static void sink_filled(struct stream_reader *reader, size_t length)
{
	reader->sink += length;
	reader->sink_room -= length;
	count_collected(from_reader(reader), length);
}

static size_t take(struct stream_reader *reader, const uint8_t *bytes, size_t length)
{
	struct nvme_tcp_connection *connection = from_reader(reader);
	struct pdu_receiver *receiver = &connection->receiver;
	size_t taken = 0;

	while (taken < length) {
		size_t part = MIN(length - taken, receiver->expected - receiver->collected);

		switch (receiver->state) {
		case RECEIVE_HEADER:
			if (unlikely(connection->buffers.is_paused))
				return taken;
			if (!receiver->collected && length - taken >= sizeof(receiver->header)) {
				taken += take_whole_header(connection, bytes + taken);
				continue;
			}
			memcpy(receiver->header.bytes + receiver->collected, bytes + taken, part);
			break;
		case RECEIVE_DATA:
			if (unlikely(!receiver->data))
				break;
			payload_copy(reader->sink, bytes + taken, part);
			reader->sink += part;
			reader->sink_room -= part;
			break;
		case RECEIVE_DATA_DIGEST:
			memcpy((uint8_t *)&receiver->data_digest + receiver->collected,
			       bytes + taken, part);
			break;
		case RECEIVE_PADDING:
			break;
		case RECEIVE_BLOCKED:
			return taken;
		case RECEIVE_ENDED:
			return length;
		}
		taken += part;
		count_collected(connection, part);
	}
	return taken;
}

/* The stream has only ciphertext, which it must never put in a sink. */
size_t nvme_tcp_receive_opened(struct nvme_tcp_connection *connection, const uint8_t *bytes,
			       size_t length)
{
	size_t taken = take(&connection->stream.reader, bytes, length);

	connection->stream.reader.sink_room = 0;
	return taken;
}

static void refuse_channel(struct nvme_tcp_connection *connection, const char *cause)
{
	log_warning_by_cause(cause, "%s: closing the connection: %s", connection->peer, cause);
	counter_add(&connection->control->counters.tls_handshake_errors, 1);
	nvme_tcp_connection_end(connection, NVME_TCP_CLOSE_LINGER);
}

/* The first byte shows whether the host uses TLS. One that an upgrade brings may be past that. */
static size_t take_first(struct stream_reader *reader, const uint8_t *bytes, size_t length)
{
	struct nvme_tcp_connection *connection = from_reader(reader);
	bool is_new = !connection->is_initialized && !connection->receiver.collected &&
		      !connection->has_ended;

	if (!length)
		return 0;
	reader->take = take;
	if (is_new && *bytes == TLS_HANDSHAKE_RECORD) {
		if (target_accepts_tls(&connection->queue))
			nvme_tcp_handshake_begin(connection);
		else
			refuse_channel(connection,
				       "it uses TLS, but no host has a TLS key; give "
				       "it one with --tls-key, or connect without --tls");
	} else if (is_new && !target_accepts_plain(&connection->queue)) {
		refuse_channel(connection, "it uses plain TCP, and this listener requires TLS; "
					   "connect with --tls");
	}
	return reader->take(reader, bytes, length);
}

void nvme_tcp_receive_unblock(struct nvme_tcp_connection *connection)
{
	struct pdu_fault fault;

	if (connection->receiver.state != RECEIVE_BLOCKED)
		return;
	target_queue_pause_input(&connection->queue, false);
	if (connection->receiver.header.common.type == PDU_COMMAND
		    ? !begin_command(connection, true, &fault)
		    : !begin_h2c_data(connection, &fault)) {
		terminate(connection, &fault);
	} else if (connection->receiver.state != RECEIVE_BLOCKED) {
		stopwatch_stop(&connection->buffers.input_is_blocked,
			       connection->stream.worker->loop.now);
		stream_resume(&connection->stream);
	}
	if (connection->tls)
		connection->stream.reader.sink_room = 0;
}

void nvme_tcp_receive_init(struct nvme_tcp_connection *connection)
{
	connection->stream.reader =
		(struct stream_reader){.take = take_first, .sink_filled = sink_filled};
	expect_next_pdu(&connection->receiver);
}
