/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/tcp/secure_channel.h"

#include "nvme/support/log.h"
#include "nvme/support/undumped.h"

#include <errno.h>
#include <string.h>

/* A key update costs as much as dozens of commands, and a host needs one in minutes. */
#define MAX_UPDATES_PER_SECOND 100

/* For one send. The bytes are still in cache for it, and the host decrypts while we go on. */
#define SEAL_BUDGET (128 * KIB)

/* A record's header, its trailer, the ring's end, and an alert after it. */
#define SPARE_PIECES 4
#define SPARE_HEADER_BYTES (TLS_SEAL_OVERHEAD + TLS_ALERT_SIZE)

static struct nvme_tcp_connection *from_stream(struct stream *stream)
{
	return container_of(stream, struct nvme_tcp_connection, stream);
}

static void end_session(struct nvme_tcp_connection *connection)
{
	const char *failure = connection->tls->session.failure;

	if (connection->has_ended)
		return;
	if (failure) {
		log_warning_by_cause(failure, "%s: closing the connection: %s", connection->peer,
				     failure);
		counter_add(&connection->stream.worker->counters.tls_record_errors, 1);
	}
	nvme_tcp_connection_end(connection, NVME_TCP_CLOSE_LINGER);
}

/* Receiving. */

/* Returns whether the PDU receiver has taken all that was opened. */
static bool deliver(struct nvme_tcp_connection *connection)
{
	struct iovec *content = &connection->tls->refused;

	if (content->iov_len) {
		size_t taken =
			nvme_tcp_receive_opened(connection, content->iov_base, content->iov_len);

		content->iov_base = (uint8_t *)content->iov_base + taken;
		content->iov_len -= taken;
	}
	return !content->iov_len;
}

static void limit_key_updates(struct secure_channel *channel, uint64_t now)
{
	if (now >= channel->updates_until) {
		channel->updates_until = now + SECOND;
		channel->session.updates_received = 0;
	} else if (channel->session.updates_received > MAX_UPDATES_PER_SECOND) {
		tls_session_refuse(&channel->session, "the host updates its TLS key too often");
	}
}

static size_t take_records(struct stream_reader *reader, const uint8_t *bytes, size_t length)
{
	struct nvme_tcp_connection *connection =
		container_of(reader, struct nvme_tcp_connection, stream.reader);
	struct secure_channel *channel = connection->tls;
	size_t taken = 0;

	while (deliver(connection) && taken < length && likely(!connection->has_ended)) {
		taken += tls_receive(&channel->session, &channel->input, bytes + taken,
				     length - taken, &channel->refused);
		if (unlikely(channel->session.updates_received))
			limit_key_updates(channel, connection->stream.worker->loop.now);
		if (unlikely(tls_session_has_ended(&channel->session)))
			end_session(connection);
	}
	return connection->has_ended ? length : taken;
}

/* Sending. */

static const struct send_piece *first_piece(const struct send_queue *queue)
{
	return send_queue_piece_at(queue, queue->first_piece);
}

/* The others are encrypted into the ring: headers, and what an upgrade has left on the heap. */
static bool has_buffer(const struct send_piece *piece)
{
	return piece->kind == SEND_PIECE_BUFFER || piece->kind == SEND_PIECE_ZEROS;
}

/* How much of the answers the next record takes; 0 if the stream's queue has no room for it. */
static size_t measure_record(const struct secure_channel *channel, const struct send_queue *sends)
{
	const struct send_queue *answers = &channel->answers;
	size_t goal = MIN(answers->length, channel->session.state.max_content);
	size_t length = 0, header_bytes = 0;
	uint32_t pieces = 0;

	/* A record takes at most about half of the queue, so an empty queue has room for it. */
	while (length < goal && pieces < sends->piece_mask / 2 &&
	       header_bytes < sends->ring_size / 2) {
		const struct send_piece *piece =
			send_queue_piece_at(answers, answers->first_piece + pieces++);
		size_t part = MIN(piece->length, goal - length);

		if (!has_buffer(piece)) {
			part = MIN(part, sends->ring_size / 2 - header_bytes);
			header_bytes += part;
		}
		length += part;
	}
	return send_queue_has_room(sends, pieces + SPARE_PIECES, header_bytes + SPARE_HEADER_BYTES)
		       ? length
		       : 0;
}

static void seal_record(struct secure_channel *channel, struct send_queue *sends, size_t length)
{
	struct tls_session *session = &channel->session;
	struct send_queue *answers = &channel->answers;
	uint8_t start[TLS_SEAL_OVERHEAD];

	send_queue_copy_headers(sends, start, tls_seal_begin(session, length, start));
	while (length) {
		const struct send_piece *piece = first_piece(answers);
		const uint8_t *plaintext = piece->bytes;
		size_t part = MIN(piece->length, length);

		if (!has_buffer(piece)) {
			part = MIN(part, send_queue_room_before_wrap(sends));
			tls_seal_part(session, send_queue_add_headers(sends, part), plaintext,
				      part);
			send_queue_release(answers, part);
		} else {
			tls_seal_part(session, send_queue_pass_buffer(sends, answers, part),
				      plaintext, part);
		}
		length -= part;
	}
	tls_seal_end(session, send_queue_add_headers(sends, TLS_TRAILER_SIZE));
}

/* Stops once it has sealed `budget` bytes. Returns false if it had to stop sooner. */
static bool seal_answers(struct nvme_tcp_connection *connection, size_t budget)
{
	struct secure_channel *channel = connection->tls;
	struct send_queue *sends = &connection->stream.sends;

	for (size_t sealed = 0, length; channel->answers.length && sealed < budget;
	     sealed += length) {
		length = measure_record(channel, sends);
		if (unlikely(!length || channel->session.is_silent))
			return false;
		seal_record(channel, sends, length);
	}
	return true;
}

/* Whatever lets the PDU receiver go on also resumes the stream, and so leads here. */
static void serve(struct stream *stream)
{
	struct nvme_tcp_connection *connection = from_stream(stream);
	struct secure_channel *channel = connection->tls;

	deliver(connection);
	if (unlikely(connection->has_ended))
		return;

	size_t waiting = channel->answers.length;
	bool had_room = seal_answers(connection, SEAL_BUDGET);

	/* Where an ACK or the socket's event makes room, that brings us back. */
	if (channel->answers.length && (had_room || (!stream->lifted && !stream->socket_is_full)))
		stream_send_soon(stream);
	if (unlikely(connection->receiver.state == RECEIVE_BLOCKED) &&
	    channel->answers.length < waiting)
		nvme_tcp_connection_schedule_work(connection);
	if (unlikely(channel->session.failure))
		end_session(connection);
	undumped_clear_registers();
}

void secure_channel_flush(struct nvme_tcp_connection *connection)
{
	struct send_queue *sends = &connection->stream.sends;

	while (!connection->has_ended && !seal_answers(connection, SIZE_MAX) &&
	       !connection->tls->session.is_silent) {
		send_queue_move_to_heap(sends);
		if (!measure_record(connection->tls, sends))
			break;
	}
}

/* Opening and ending. */

int secure_channel_open(struct nvme_tcp_connection *connection, const struct tls_state *state,
			const struct tls_identity *identity)
{
	struct secure_channel *channel = undumped_alloc(sizeof(*channel));

	if (!channel)
		return -ENOMEM;
	/* The pages for a record stay untouched until one needs them. */
	memset(channel, 0, offsetof(struct secure_channel, input.bytes));

	int result = tls_session_init(&channel->session, state);

	if (result == 0)
		result = nvme_tcp_send_queue_init(connection, &channel->answers);
	if (result < 0) {
		tls_session_destroy(&channel->session);
		undumped_free(channel);
		return result;
	}
	channel->identity = *identity;
	connection->tls = channel;
	connection->answers = &channel->answers;
	connection->stream.reader.take = take_records;
	connection->stream.reader.sink_room = 0;
	connection->stream.expects_bulk = false;
	connection->stream.before_sending = serve;
	connection->queue.is_secured = true;
	connection->queue.tls_host_nqn = channel->identity.host_nqn;
	connection->queue.tls_subsystem_nqn = channel->identity.subsystem_nqn;
	return 0;
}

void secure_channel_end(struct nvme_tcp_connection *connection)
{
	struct tls_session *session = &connection->tls->session;
	struct send_queue *sends = &connection->stream.sends;
	uint8_t alert[TLS_ALERT_SIZE];

	/* close_notify would tell a host that has stalled that it had been sent everything. */
	if ((session->failure || seal_answers(connection, SIZE_MAX)) &&
	    send_queue_has_room(sends, 1, sizeof(alert)))
		send_queue_copy_headers(sends, alert, tls_seal_alert(session, alert));
}

void secure_channel_drop_answers(struct nvme_tcp_connection *connection)
{
	send_queue_release(&connection->tls->answers, connection->tls->answers.length);
}

void secure_channel_destroy(struct nvme_tcp_connection *connection)
{
	send_queue_destroy(&connection->tls->answers);
	tls_session_destroy(&connection->tls->session);
	undumped_free(connection->tls);
}
