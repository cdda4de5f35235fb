/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A command's way through a connection: its SGL, its buffer, the R2T, the target, and the data and
 * response that go back. A request is free again as soon as its response is in the send queue.
 */
#include "daemon/transport/tcp/connection.h"
#include "daemon/transport/waiting.h"
#include "nvme/support/crc32c.h"
#include "nvme/support/undumped.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The most that one command adds to the send queue: C2HData, padded, its digest and a response. */
#define PIECES_PER_COMMAND 3
#define HEADER_BYTES_PER_COMMAND                                                                   \
	(PDU_MAX_HEADER_SIZE + sizeof(struct pdu_response) + 2 * (size_t)PDU_DIGEST_SIZE)

/*
 * Reading further ahead of the network would only hold buffers. A smaller limit would keep them in
 * the cache, but each send costs more than that saves.
 */
#define UNSENT_LIMIT (2 * MIB)

#define LARGE_BATCH (64 * KIB)
#define BULK_TRANSFER_SIZE (32 * KIB)

int nvme_tcp_requests_init(struct nvme_tcp_connection *connection)
{
	const struct target_limits *limits = &connection->options->limits;
	uint32_t count = MAX(limits->max_queue_depth, limits->max_admin_queue_depth) + 1;

	list_init(&connection->free_requests);
	list_init(&connection->awaiting_buffer);
	connection->requests = malloc(count * sizeof(*connection->requests));
	if (!connection->requests)
		return -ENOMEM;
	connection->request_count = count;
	/* Twice over: a whole queue's answers may await the ACK that comes with the next commands.
	 */
	return send_queue_init(&connection->stream.sends, (2 * count + 1) * PIECES_PER_COMMAND,
			       (2 * count + 1) * HEADER_BYTES_PER_COMMAND, &connection->buffers);
}

void nvme_tcp_requests_destroy(struct nvme_tcp_connection *connection)
{
	send_queue_destroy(&connection->stream.sends);
	free(connection->requests);
}

/* Until its Connect has succeeded, a queue holds one command. */
static bool has_free_request(const struct nvme_tcp_connection *connection)
{
	return connection->outstanding <
	       (likely(connection->is_connected) ? connection->request_count : 1);
}

bool nvme_tcp_requests_can_make_room(const struct nvme_tcp_connection *connection)
{
	if (has_free_request(connection) || connection->executing > connection->queue.movable)
		return true;
	/* Those that wait for buffers may be waiting for the ones that hold out for input. */
	return !connection->transfers && connection->queue.movable < connection->outstanding;
}

/*
 * What a host sends before it has connected goes to the heap. So a Connect never waits for the
 * pool, and any number of strangers who never finish theirs take nothing from it.
 */
static bool wants_heap(const struct nvme_tcp_connection *connection, uint32_t length)
{
	return unlikely(!connection->is_connected) && length <= PDU_ADMIN_IN_CAPSULE_SIZE;
}

/* Room for the answer is set aside at admission, and for a termination request besides. */
static bool can_answer_one_more(const struct nvme_tcp_connection *connection)
{
	uint32_t answers = connection->outstanding + 2;

	return send_queue_has_room(&connection->stream.sends, answers * PIECES_PER_COMMAND,
				   answers * HEADER_BYTES_PER_COMMAND);
}

/* Requests are set up as they are first needed, so a shallow queue touches little memory. */
static struct nvme_tcp_request *take_free_request(struct nvme_tcp_connection *connection)
{
	if (likely(!list_is_empty(&connection->free_requests)))
		return container_of(list_take_first(&connection->free_requests),
				    struct nvme_tcp_request, in_connection);

	struct nvme_tcp_request *request = &connection->requests[connection->requests_set_up++];

	*request = (struct nvme_tcp_request){.target.queue = &connection->queue};
	list_init(&request->in_connection);
	return request;
}

static void free_request(struct nvme_tcp_connection *connection, struct nvme_tcp_request *request)
{
	void *buffer = request->target.data;

	if (buffer && request->is_rationed)
		buffer_put_charged(&connection->buffers, buffer, request->buffer_size);
	else if (unlikely(request->is_on_heap))
		undumped_free(buffer);
	else if (buffer)
		buffer_put_uncharged(&connection->buffers, buffer);
	request_discard_spilled(&request->spilled);
	request->target.data = NULL;
	request->state = REQUEST_FREE;
	list_prepend(&connection->free_requests, &request->in_connection);
	connection->outstanding--;
}

static nvme_status_t check_sgl(const struct nvme_sqe *sqe, uint32_t capsule_length)
{
	if (sqe->sgl.kind == NVME_SGL_TRANSPORT && !capsule_length)
		return NVME_SC_SUCCESS;
	if (sqe->sgl.kind != NVME_SGL_IN_CAPSULE ||
	    nvme_sqe_direction(sqe) != NVME_DIRECTION_TO_CONTROLLER)
		return NVME_SC_SGL_INVALID_TYPE | NVME_SC_DNR;
	if (sqe->sgl.address > capsule_length)
		return NVME_SC_SGL_INVALID_OFFSET | NVME_SC_DNR;
	if (sqe->sgl.length > capsule_length - sqe->sgl.address)
		return NVME_SC_SGL_INVALID_DATA | NVME_SC_DNR;
	return NVME_SC_SUCCESS;
}

struct nvme_tcp_request *nvme_tcp_request_admit(struct nvme_tcp_connection *connection,
						const struct nvme_sqe *sqe, uint32_t capsule_length)
{
	struct worker_counters *counters = &connection->stream.worker->counters;
	void *buffer = NULL;

	if (unlikely(!has_free_request(connection) || !can_answer_one_more(connection)))
		return NULL;
	if (capsule_length && wants_heap(connection, capsule_length))
		buffer = undumped_alloc(capsule_length);

	bool is_on_heap = buffer;

	if (capsule_length && likely(!buffer) &&
	    unlikely(!(buffer = buffer_get_uncharged(&connection->buffers, capsule_length)))) {
		buffer_user_wait(&connection->buffers);
		return NULL;
	}

	struct nvme_tcp_request *request = take_free_request(connection);

	connection->outstanding++;
	request->state = REQUEST_AWAITS_CAPSULE_DATA;
	request->is_rationed = false;
	request->is_on_heap = is_on_heap;
	request->target.admitted_at = connection->stream.worker->loop.now;
	request->target.sqe = *sqe;
	request->target.data = buffer;
	request->target.length = sqe->sgl.length;
	request->failure = target_request_prepare(&request->target);
	if (likely(!request->failure) && request->target.length)
		request->failure = check_sgl(sqe, capsule_length);
	counter_add(&connection->commands, 1);
	counter_add(&connection->bytes, request->failure ? 0 : request->target.length);
	if (connection->queue.qid)
		counter_add(connection->stream.lifted ? &counters->xdp_commands
						      : &counters->socket_commands,
			    1);
	return request;
}

static void hand_to_target(struct nvme_tcp_connection *connection, struct nvme_tcp_request *request)
{
	request->state = REQUEST_AWAITS_TARGET;
	connection->executing++;
	if (unlikely(request->failure)) {
		target_request_fail(&request->target, request->failure);
		return;
	}
	/* A digest would be a second look at the bytes. */
	connection->queue.may_borrow =
		connection->stream.takes_loans && !(connection->format.digests & PDU_DIGEST_DATA);
	target_request_execute(&request->target);
	connection->queue.may_borrow = false;
}

/* Adds a PDU's header, digest and padding to the send queue. `header` lacks the common part. */
static ALWAYS_INLINE void send_header(struct nvme_tcp_connection *connection, enum pdu_type type,
				      uint8_t flags, const void *header, size_t header_size,
				      uint32_t data_length)
{
	uint8_t *pdu = send_queue_add_headers(
		&connection->stream.sends, pdu_prefix_size(type, &connection->format, data_length));

	memcpy(pdu, header, header_size);
	pdu_seal(pdu, type, flags, &connection->format, data_length);
}

static void count_transfer(struct nvme_tcp_connection *connection,
			   const struct nvme_tcp_request *request, int change)
{
	connection->transfers += change;
	if (request->target.length >= BULK_TRANSFER_SIZE)
		connection->bulk_transfers += change;
	connection->stream.expects_bulk = connection->bulk_transfers;
}

static void ask_for_data(struct nvme_tcp_connection *connection, struct nvme_tcp_request *request)
{
	const struct pdu_transfer r2t = {
		.cid = request->target.sqe.cid,
		.tag = request - connection->requests,
		.length = request->target.length,
	};

	request->state = REQUEST_AWAITS_H2C_DATA;
	request->received = 0;
	count_transfer(connection, request, +1);
	send_header(connection, PDU_R2T, 0, &r2t, sizeof(r2t), 0);
	stream_send_soon(&connection->stream);
}

static bool is_read(const struct nvme_tcp_request *request)
{
	return nvme_sqe_direction(&request->target.sqe) == NVME_DIRECTION_TO_HOST;
}

static bool get_buffer(struct nvme_tcp_connection *connection, struct nvme_tcp_request *request)
{
	if (is_read(request) && stream_unsent(&connection->stream) >= UNSENT_LIMIT)
		return false;
	if (wants_heap(connection, request->target.length) && !is_read(request)) {
		request->target.data = undumped_alloc(request->target.length);
		request->is_on_heap = request->target.data;
		if (request->is_on_heap)
			return true;
	}
	request->target.data = request_get_buffer(&connection->buffers, &request->target);
	if (unlikely(!request->target.data)) {
		buffer_user_wait(&connection->buffers);
		return false;
	}
	if (!connection->stream.sends.length)
		connection->progressed_at = connection->stream.worker->loop.now;
	request->is_rationed = true;
	request->buffer_size = request->target.length;
	return true;
}

static bool needs_buffer(const struct nvme_tcp_request *request)
{
	return !request->target.data && request->target.length && likely(!request->failure);
}

static void use_buffer(struct nvme_tcp_connection *connection, struct nvme_tcp_request *request)
{
	if (unlikely(request->spilled)) {
		memcpy(request->target.data, request->spilled, request->target.length);
		hand_to_target(connection, request);
	} else if (is_read(request)) {
		hand_to_target(connection, request);
	} else {
		ask_for_data(connection, request);
	}
}

/* Returns false if the request has to wait for a buffer. */
static bool go_on(struct nvme_tcp_connection *connection, struct nvme_tcp_request *request)
{
	bool needed_buffer = needs_buffer(request);

	if (needed_buffer && !get_buffer(connection, request))
		return false;
	list_remove(&request->in_connection);
	if (needed_buffer)
		use_buffer(connection, request);
	else
		hand_to_target(connection, request);
	return true;
}

/* A connection that is about to move starts nothing. */
static void take_turn(struct target_request *deferred, nvme_status_t status)
{
	struct nvme_tcp_request *request = container_of(deferred, struct nvme_tcp_request, target);
	struct nvme_tcp_connection *connection =
		container_of(deferred->queue, struct nvme_tcp_connection, queue);

	request->failure = status;
	if (!connection->is_held && !needs_buffer(request))
		hand_to_target(connection, request);
	else
		nvme_tcp_request_await_buffer(connection, request);
}

/*
 * A lifted connection keeps its buffers until they are acknowledged, and the ACKs arrive behind the
 * other connections' commands. So once a pass has begun a large batch, further connections line up:
 * the ACKs are read between their turns, and the same few buffers stay in the cache.
 */
static bool must_line_up(struct nvme_tcp_connection *connection,
			 const struct nvme_tcp_request *request)
{
	struct worker *worker = connection->stream.worker;

	if (!connection->stream.lifted || !is_read(request))
		return false;
	if (worker->reads.pass != worker->loop.now)
		worker->reads = (struct pass_reads){.pass = worker->loop.now};
	if (!list_is_empty(&worker->loop.line) ||
	    (worker->reads.bytes >= LARGE_BATCH && worker->reads.latest != connection)) {
		loop_task_line_up(&worker->loop, &connection->advance);
		return true;
	}
	worker->reads.latest = connection;
	worker->reads.bytes += request->target.length;
	return false;
}

void nvme_tcp_request_start(struct nvme_tcp_connection *connection,
			    struct nvme_tcp_request *request)
{
	struct target_request *target = &request->target;

	if (unlikely(request->failure)) {
		hand_to_target(connection, request);
		return;
	}
	/* Devices want the data at the start of the buffer. */
	if (unlikely(target->sqe.sgl.address) && target->data && target->length)
		memmove(target->data, (uint8_t *)target->data + target->sqe.sgl.address,
			target->length);
	if (target_request_defer(target, take_turn)) {
		request->state = REQUEST_AWAITS_TURN;
		request->spilled = request_spill_if_short(&connection->buffers, target, true);
		return;
	}
	if (unlikely(target->sqe.flags & NVME_SQE_FUSE_MASK) && !request->is_on_heap)
		request->spilled = request_spill_if_short(&connection->buffers, target, false);
	if (!needs_buffer(request))
		hand_to_target(connection, request);
	else if (list_is_empty(&connection->awaiting_buffer) &&
		 !must_line_up(connection, request) && get_buffer(connection, request))
		use_buffer(connection, request);
	else
		nvme_tcp_request_await_buffer(connection, request);
}

void nvme_tcp_requests_grant_buffers(struct nvme_tcp_connection *connection)
{
	struct list *waiting = &connection->awaiting_buffer;

	while (!list_is_empty(waiting) &&
	       go_on(connection, list_first(waiting, struct nvme_tcp_request, in_connection)))
		continue;
}

static bool check_data_header(const struct nvme_tcp_connection *connection,
			      const struct pdu_transfer *pdu, struct pdu_fault *fault)
{
	if (pdu->tag >= connection->requests_set_up ||
	    connection->requests[pdu->tag].state != REQUEST_AWAITS_H2C_DATA)
		return pdu_fail_field(fault, transfer.tag, "H2CData with a tag that no R2T gave");

	const struct nvme_tcp_request *request = &connection->requests[pdu->tag];
	uint64_t end = (uint64_t)pdu->offset + pdu->length;

	if (pdu->cid != request->target.sqe.cid)
		return pdu_fail_field(fault, transfer.cid,
				      "H2CData for another command than its tag's");
	if (pdu->length > connection->options->limits.max_io_size)
		return pdu_fail(fault, PDU_FATAL_LIMIT_EXCEEDED, 0,
				"H2CData longer than MAXH2CDATA");
	if (end > request->target.length)
		return pdu_fail(fault, PDU_FATAL_OUT_OF_RANGE, 0, "H2CData beyond its R2T");
	if (pdu->offset != request->received)
		return pdu_fail(fault, PDU_FATAL_SEQUENCE, 0, "H2CData out of order");
	if (!(pdu->common.flags & PDU_FLAG_LAST) == (end == request->target.length))
		return pdu_fail_field(fault, common.flags,
				      "LAST_PDU must mark the end of the data");
	return true;
}

struct nvme_tcp_request *nvme_tcp_request_for_data(struct nvme_tcp_connection *connection,
						   const struct pdu_transfer *pdu,
						   struct pdu_fault *fault)
{
	return check_data_header(connection, pdu, fault) ? &connection->requests[pdu->tag] : NULL;
}

void nvme_tcp_request_add_data(struct nvme_tcp_connection *connection,
			       struct nvme_tcp_request *request, uint32_t length)
{
	connection->progressed_at = connection->stream.worker->loop.now;
	request->received += length;
	if (request->received < request->target.length)
		return;
	count_transfer(connection, request, -1);
	hand_to_target(connection, request);
}

/* The buffer goes to the send queue, which frees it once the host has the data. */
static void send_data(struct nvme_tcp_connection *connection, struct nvme_tcp_request *request,
		      uint8_t flags)
{
	struct send_queue *sends = &connection->stream.sends;
	struct target_request *target = &request->target;
	const struct pdu_transfer header = {.cid = target->sqe.cid, .length = target->length};

	send_header(connection, PDU_C2H_DATA, flags, &header, sizeof(header), target->length);
	send_queue_add_buffer(sends, target->data, target->answer, target->length);
	if (connection->format.digests & PDU_DIGEST_DATA) {
		uint32_t digest = crc32c(target->data, target->length);

		memcpy(send_queue_add_headers(sends, sizeof(digest)), &digest, sizeof(digest));
	}
	target->data = NULL;
}

void nvme_tcp_request_respond(struct nvme_tcp_connection *connection,
			      struct nvme_tcp_request *request)
{
	const struct nvme_cqe *cqe = &request->target.cqe;
	bool has_data = request->is_rationed && is_read(request) && !nvme_cqe_status(cqe);
	/* The flag stands for a completion that is all zero, so it cannot carry the SQ head. */
	bool folds_success = has_data && connection->queue.flow_control_disabled &&
			     connection->options->c2h_success && !cqe->result;

	/* The time that the backend took is no stall of the host's. */
	if (!connection->stream.sends.length)
		connection->progressed_at = connection->stream.worker->loop.now;
	if (has_data)
		send_data(connection, request,
			  PDU_FLAG_LAST | (folds_success ? PDU_FLAG_SUCCESS : 0));
	if (!folds_success) {
		const struct pdu_response response = {.cqe = *cqe};

		send_header(connection, PDU_RESPONSE, 0, &response, sizeof(response), 0);
	}
	latency_sample(&connection->stream.worker->latency, request->target.admitted_at);
	free_request(connection, request);
	stream_send_soon(&connection->stream);
}

void nvme_tcp_request_complete(struct target_request *completed)
{
	struct nvme_tcp_request *request = container_of(completed, struct nvme_tcp_request, target);
	struct nvme_tcp_connection *connection =
		container_of(completed->queue, struct nvme_tcp_connection, queue);

	connection->executing--;
	if (unlikely(connection->has_ended)) {
		free_request(connection, request);
		return;
	}
	if (unlikely(!connection->is_connected) && target_queue_is_ready(&connection->queue)) {
		nvme_tcp_connection_note_connected(connection);
		if (connection->queue.qid) {
			connection->held_connect = request;
			return;
		}
	}
	nvme_tcp_request_respond(connection, request);
	if (unlikely(connection->move_is_pending || connection->receiver.state == RECEIVE_BLOCKED))
		nvme_tcp_connection_advance(connection);
}

void nvme_tcp_requests_abandon(struct nvme_tcp_connection *connection)
{
	for (uint32_t i = 0; i < connection->requests_set_up; i++) {
		struct nvme_tcp_request *request = &connection->requests[i];

		if (request->state == REQUEST_FREE || (request->state == REQUEST_AWAITS_TARGET &&
						       request != connection->held_connect))
			continue;
		list_remove(&request->in_connection);
		free_request(connection, request);
	}
	connection->held_connect = NULL;
	connection->stream.expects_bulk = false;
}
