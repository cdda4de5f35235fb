/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/tcp/upgrade.h"

#include "daemon/net/stream/upgrade.h"
#include "daemon/transport/tcp/request.h"
#include "daemon/transport/tcp/secure_channel.h"
#include "daemon/transport/timing.h"
#include "nvme/parcel/members.h"
#include "nvme/support/undumped.h"
#include "nvme/target/upgrade/queue.h"

#include <errno.h>
#include <stdlib.h>

static const struct parcel_member connection_members[] = {
	PARCEL_NUMBER("is_initialized", struct nvme_tcp_connection, is_initialized),
	PARCEL_NUMBER("is_connected", struct nvme_tcp_connection, is_connected),
	PARCEL_NUMBER("progressed_at", struct nvme_tcp_connection, progressed_at),
	PARCEL_NUMBER("commands", struct nvme_tcp_connection, commands),
	PARCEL_NUMBER("bytes_to_host", struct nvme_tcp_connection, bytes[0]),
	PARCEL_NUMBER("bytes_from_host", struct nvme_tcp_connection, bytes[1]),
	PARCEL_NUMBER("blocked_at", struct nvme_tcp_connection,
		      buffers.input_is_blocked.started_at),
	{0},
};
PARCEL_OTHER_MEMBERS(struct nvme_tcp_connection, stream, queue, options, format, receiver, requests,
		     request_count, requests_set_up, free_requests, inherited, outstanding,
		     executing, r2ts, bulk_r2ts, revoked_r2ts, work, observed, move_is_pending,
		     move_timer, pending_connect, has_ended, is_drained, control, events,
		     control_op, connected, ended, finished, peer, answers, tls, handshaker,
		     handshake);

static const struct parcel_member format_members[] = {
	PARCEL_AT_MOST("digests", struct pdu_format, digests, PDU_DIGEST_HEADER | PDU_DIGEST_DATA),
	PARCEL_AT_MOST("send_alignment", struct pdu_format, send_alignment, PDU_MAX_ALIGNMENT_CODE),
	PARCEL_AT_MOST("receive_alignment", struct pdu_format, receive_alignment,
		       PDU_MAX_ALIGNMENT_CODE),
	{0},
};
PARCEL_OTHER_MEMBERS(struct pdu_format);

static const struct parcel_member receiver_members[] = {
	PARCEL_AT_MOST("state", struct pdu_receiver, state, RECEIVE_DATA_DIGEST),
	PARCEL_NUMBER("collected", struct pdu_receiver, collected),
	PARCEL_NUMBER("expected", struct pdu_receiver, expected),
	PARCEL_NUMBER("data_digest", struct pdu_receiver, data_digest),
	PARCEL_BYTES("header", struct pdu_receiver, header),
	{0},
};
PARCEL_OTHER_MEMBERS(struct pdu_receiver, layout, request, data);
PARCEL_FIXED_VALUE(RECEIVE_DATA_DIGEST, 4);

static const struct parcel_member layout_members[] = {
	PARCEL_NUMBER("header", struct pdu_layout, header),
	PARCEL_NUMBER("padding", struct pdu_layout, padding),
	PARCEL_NUMBER("data", struct pdu_layout, data),
	PARCEL_NUMBER("data_digest", struct pdu_layout, data_digest),
	{0},
};
PARCEL_OTHER_MEMBERS(struct pdu_layout);

static const struct parcel_member request_members[] = {
	PARCEL_AT_MOST("state", struct nvme_tcp_request, state, REQUEST_AWAITS_TARGET),
	PARCEL_NUMBER("received", struct nvme_tcp_request, received),
	PARCEL_NUMBER("is_answered", struct nvme_tcp_request, is_answered),
	PARCEL_NUMBER("failure", struct nvme_tcp_request, base.failure),
	{0},
};
PARCEL_OTHER_MEMBERS(struct nvme_tcp_request, in_free);
PARCEL_OTHER_MEMBERS(struct transport_request, target, buffers, failure, has_answer_buffer,
		     is_held_by_host, has_data, spilled, heap_data, device, overlap_from, in_lanes,
		     waiter);
PARCEL_FIXED_VALUE(REQUEST_AWAITS_TARGET, 4);

static bool is_in_body(const struct pdu_receiver *receiver)
{
	return receiver->state != RECEIVE_HEADER && receiver->state != RECEIVE_BLOCKED;
}

bool nvme_tcp_connection_can_be_saved(const struct nvme_tcp_connection *connection)
{
	return !connection->handshake && target_queue_can_be_saved(&connection->queue);
}

void nvme_tcp_connection_hold_input(struct nvme_tcp_connection *connection, bool is_held)
{
	/* An I/O queue that has just connected is held until its first move. */
	if (connection->buffers.is_paused == is_held || connection->pending_connect ||
	    connection->has_ended)
		return;
	connection->buffers.is_paused = is_held;
	if (connection->is_connected) /* or else its Connect would leave the pause counted */
		target_queue_pause_input(&connection->queue, is_held);
	if (!is_held) {
		stream_resume(&connection->stream);
		nvme_tcp_connection_schedule_work(connection);
	}
}

/* Saving. */

static void save_link(const struct nvme_tcp_connection *connection, const char *name,
		      const struct target_request *target, struct parcel *parcel)
{
	const struct nvme_tcp_request *request =
		target ? container_of(target, struct nvme_tcp_request, base.target) : NULL;

	parcel_put_number(parcel, name, request ? request - connection->requests + 1 : 0);
}

/* How much of the host's data is in the request's buffer. */
static uint32_t data_so_far(const struct pdu_receiver *receiver,
			    const struct nvme_tcp_request *request)
{
	uint32_t earlier = request->state == REQUEST_AWAITS_H2C_DATA ? request->received : 0;

	if (request->state != REQUEST_AWAITS_CAPSULE && request->state != REQUEST_AWAITS_H2C_DATA)
		return request->base.target.length;
	if (!is_in_body(receiver) || receiver->request != request ||
	    receiver->state == RECEIVE_PADDING)
		return earlier;
	return earlier +
	       (receiver->state == RECEIVE_DATA ? receiver->collected : receiver->layout.data);
}

static void save_data(const struct pdu_receiver *receiver, const struct nvme_tcp_request *request,
		      struct parcel *parcel)
{
	const struct transport_request *base = &request->base;
	bool has_all =
		request->state == REQUEST_AWAITS_BUFFER || request->state == REQUEST_AWAITS_TARGET;
	uint32_t room = request->state == REQUEST_AWAITS_CAPSULE ? receiver->layout.data
								 : base->target.length;

	/* The length of a command that has been refused says nothing about its buffer. */
	if (!transport_request_data(base) ||
	    (has_all && (base->failure || transport_request_is_read(base))))
		room = 0;
	parcel_put_number(parcel, "room", room);
	if (room)
		parcel_put_bytes(parcel, "data", transport_request_data(base),
				 data_so_far(receiver, request));
}

static void save_request(const struct nvme_tcp_connection *connection,
			 const struct nvme_tcp_request *request, uint64_t now,
			 struct parcel *parcel)
{
	struct target_request target = request->base.target;

	/* Its wait starts anew in the successor, so the time up to now is added here. */
	if (target.wait.reason && connection->queue.qid) {
		const struct command_record record =
			transport_request_record(&request->base, STAGE_TARGET, now);

		memcpy(target.waited, record.waited, sizeof(target.waited));
	}
	if (!is_half(&target.sqe))
		target.fused = (struct fused_state){0};
	parcel_begin(parcel, "request");
	parcel_put_number(parcel, "tag", request - connection->requests);
	parcel_put_members(parcel, request_members, request);
	target_request_save(&target, parcel);
	save_link(connection, "partner", target.fused.partner, parcel);
	save_data(&connection->receiver, request, parcel);
	parcel_end(parcel);
}

void nvme_tcp_connection_save(struct nvme_tcp_connection *connection, struct parcel *parcel)
{
	const struct pdu_receiver *receiver = &connection->receiver;
	uint64_t now = connection->control->loop.now;

	target_address_save(&connection->queue.listen_address, "listen_address", parcel);
	parcel_begin(parcel, "stream");
	stream_save(&connection->stream, parcel);
	parcel_end(parcel);
	if (connection->tls) {
		parcel_begin(parcel, "tls");
		secure_channel_save(connection->tls, parcel);
		parcel_end(parcel);
	}
	parcel_begin(parcel, "queue");
	target_queue_save(&connection->queue, parcel);
	parcel_end(parcel);
	parcel_put_members(parcel, connection_members, connection);
	parcel_put_members(parcel, format_members, &connection->format);
	parcel_put_struct(parcel, "receiver", receiver_members, receiver);
	parcel_put_struct(parcel, "layout", layout_members, &receiver->layout);
	save_link(connection, "lone_half", connection->queue.lone_half, parcel);
	save_link(connection, "receiving",
		  is_in_body(receiver) ? &receiver->request->base.target : NULL, parcel);
	for (uint32_t i = 0; i < connection->requests_set_up; i++) {
		if (connection->requests[i].state != REQUEST_FREE)
			save_request(connection, &connection->requests[i], now, parcel);
	}
}

/* Loading. */

static struct nvme_tcp_request *request_with_tag(struct nvme_tcp_connection *connection,
						 uint32_t tag)
{
	while (connection->requests_set_up <= tag)
		nvme_tcp_requests_grow(connection);
	return &connection->requests[tag];
}

static struct target_request *load_link(struct nvme_tcp_connection *connection,
					struct parcel_node *saved, const char *name)
{
	uint32_t link = parcel_get_at_most(saved, name, connection->request_count);

	return link ? &request_with_tag(connection, link - 1)->base.target : NULL;
}

/* By arrival, and in a fused pair the first half first. */
static bool goes_before(const struct target_request *one, const struct target_request *other)
{
	if (one->admitted_at != other->admitted_at)
		return one->admitted_at < other->admitted_at;
	return !is_second_half(&one->sqe) && is_second_half(&other->sqe);
}

static int compare_requests(const void *left, const void *right)
{
	const struct target_request *one = &(*(struct nvme_tcp_request *const *)left)->base.target;
	const struct target_request *other =
		&(*(struct nvme_tcp_request *const *)right)->base.target;

	return goes_before(other, one) - goes_before(one, other);
}

static int list_inherited(struct nvme_tcp_connection *connection)
{
	struct nvme_tcp_request **order = calloc(connection->outstanding + 1, sizeof(void *));
	size_t count = 0;

	if (!order)
		return -ENOMEM;
	for (uint32_t i = 0; i < connection->requests_set_up; i++) {
		if (connection->requests[i].state != REQUEST_FREE)
			order[count++] = &connection->requests[i];
	}
	qsort((void *)order, count, sizeof(void *), compare_requests);
	for (size_t i = 0; i < count; i++)
		list_append(&connection->inherited, &order[i]->in_free);
	free((void *)order);
	return 0;
}

/* Whether all that is yet to be copied to or from the request's data lies within `room`. */
static bool data_fits(const struct pdu_receiver *receiver, const struct nvme_tcp_request *request,
		      uint32_t room)
{
	const struct target_request *target = &request->base.target;
	uint64_t arriving = request == receiver->request ? receiver->layout.data : 0;

	if (request->state == REQUEST_AWAITS_H2C_DATA)
		return target->length <= BUFFER_MAX_SIZE &&
		       request->received + arriving <= target->length &&
		       (room == target->length || (!room && !arriving));
	if (arriving != (request->state == REQUEST_AWAITS_CAPSULE ? room : 0))
		return false;
	if (request->base.failure || !target->length)
		return true;
	if (request->state == REQUEST_AWAITS_CAPSULE)
		return target->length <= room && target->sqe.sgl.address <= room - target->length;
	return room ? room == target->length
		    : target->length <= BUFFER_MAX_SIZE &&
			       target->sqe.sgl.kind != NVME_SGL_IN_CAPSULE;
}

static int load_data(const struct nvme_tcp_connection *connection, struct nvme_tcp_request *request,
		     struct parcel_node *saved)
{
	struct transport_request *base = &request->base;
	uint32_t room = parcel_get_at_most(saved, "room", BUFFER_MAX_SIZE);

	if (!data_fits(&connection->receiver, request, room))
		return -EBADMSG;
	if (!room)
		return 0;
	if (!(base->heap_data = undumped_alloc(room)))
		return -ENOMEM;
	parcel_get_array(saved, "data", base->heap_data, room);
	if (!connection->is_connected) /* it gets no other buffer */
		base->target.data = base->heap_data;
	if (request->state == REQUEST_AWAITS_BUFFER || request->state == REQUEST_AWAITS_TARGET)
		transport_request_note_data_on_heap(base);
	return 0;
}

static int load_request(struct nvme_tcp_connection *connection, struct parcel_node *saved)
{
	struct nvme_tcp_request *request = request_with_tag(
		connection, parcel_get_at_most(saved, "tag", connection->request_count - 1));

	if (request->state != REQUEST_FREE)
		return -EBADMSG;
	list_remove(&request->in_free);
	connection->outstanding++;
	parcel_get_members(saved, request_members, request);
	target_request_load(&request->base.target, saved);
	request->base.target.fused.partner = load_link(connection, saved, "partner");

	int result =
		request->state == REQUEST_FREE ? -EBADMSG : load_data(connection, request, saved);

	if (result == 0 && request->state == REQUEST_AWAITS_H2C_DATA)
		nvme_tcp_r2t_inherit(connection, request);
	return result;
}

/* The most that the part which the receiver collects can have. */
static uint32_t longest_part(const struct pdu_receiver *receiver)
{
	switch (receiver->state) {
	case RECEIVE_DATA:
		return receiver->layout.data;
	case RECEIVE_DATA_DIGEST:
		return PDU_DIGEST_SIZE;
	case RECEIVE_PADDING:
		return receiver->layout.padding;
	default:
		return sizeof(receiver->header);
	}
}

static int load_receiver(struct nvme_tcp_connection *connection, struct parcel_node *saved)
{
	struct pdu_receiver *receiver = &connection->receiver;

	parcel_get_struct(saved, "receiver", receiver_members, receiver);
	parcel_get_struct(saved, "layout", layout_members, &receiver->layout);

	struct target_request *target = load_link(connection, saved, "receiving");

	if (receiver->collected > receiver->expected ||
	    receiver->expected > longest_part(receiver) || is_in_body(receiver) != (target != NULL))
		return -EBADMSG;
	if (target)
		receiver->request = container_of(target, struct nvme_tcp_request, base.target);
	return 0;
}

/* Lets the rest of a PDU's data go to its request. */
static int aim_receiver(struct nvme_tcp_connection *connection)
{
	struct pdu_receiver *receiver = &connection->receiver;
	struct stream_reader *reader = &connection->stream.reader;

	if (!receiver->request)
		return 0;
	receiver->data = receiver->request->base.heap_data;
	if (!receiver->data)
		return -EBADMSG;
	if (receiver->request->state == REQUEST_AWAITS_H2C_DATA)
		receiver->data += receiver->request->received;
	if (receiver->state == RECEIVE_DATA) {
		reader->sink = receiver->data + receiver->collected;
		reader->sink_room = receiver->expected - receiver->collected;
	}
	return 0;
}

static int load_requests(struct nvme_tcp_connection *connection, struct parcel_node *saved)
{
	int result = load_receiver(connection, saved);

	connection->queue.lone_half = load_link(connection, saved, "lone_half");
	parcel_for_each(each, saved, "request")
		result = result ?: load_request(connection, &each);
	return result ?: aim_receiver(connection) ?: list_inherited(connection);
}

int nvme_tcp_connection_load(struct nvme_tcp_connection *connection, struct target *target,
			     struct parcel_node *saved, struct error *error)
{
	const struct target_address listen_address = target_address_load(saved, "listen_address");
	struct parcel_node stream = parcel_get_group(saved, "stream");
	struct parcel_node queue = parcel_get_group(saved, "queue");
	struct endpoints endpoints;
	int fd = stream_load_socket(&stream, &endpoints);

	if (fd < 0)
		return error_set(error, -EBADMSG, "a connection came without its socket");
	if (nvme_tcp_connection_init(connection, target, fd, &listen_address, &endpoints) < 0 ||
	    !stream_load(&connection->stream, &stream))
		return error_set(error, -ENOMEM, "out of memory for a connection");
	if (target_queue_load(&connection->queue, &queue, error) < 0)
		return error->code;
	parcel_get_members(saved, connection_members, connection);
	parcel_get_members(saved, format_members, &connection->format);
	if (connection->is_connected) {
		connection->buffers.user.host = target_queue_host(&connection->queue);
		connection->buffers.user.may_refer = connection->stream.zero_copy.is_allowed;
		connection->stream.socket_reason =
			connection->queue.qid ? NVME_TCP_UPGRADE_REASON : NVME_TCP_ADMIN_REASON;
	}

	int result = load_requests(connection, saved);

	if (result < 0)
		return error_set(error, result, "cannot take over the commands from %s: %s",
				 connection->peer,
				 result == -ENOMEM ? "out of memory" : "their state is damaged");

	struct parcel_node tls = parcel_get_group(saved, "tls");

	result = parcel_exists(&tls) ? secure_channel_load(connection, &tls) : 0;
	if (result < 0)
		return error_set(error, result, "cannot take over a connection's TLS session: %s",
				 strerror(-result));
	return 0;
}
