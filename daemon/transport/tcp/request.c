/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The steps of a command, in order: admit, start (which gets a buffer), execute, complete and
 * respond. A request is free again as soon as its response is in the send queue.
 */
#include "daemon/transport/tcp/request.h"

#include "daemon/transport/tcp/observed.h"
#include "daemon/worker/observer.h"
#include "nvme/support/crc32c.h"

static struct nvme_tcp_connection *from_buffers(struct buffer_queue *buffers)
{
	return container_of(buffers, struct nvme_tcp_connection, buffers);
}

static struct nvme_tcp_request *from_base(struct transport_request *base)
{
	return container_of(base, struct nvme_tcp_request, base);
}

/* Admit. */

/*
 * What a host sends before it has connected goes to the heap. So a Connect never waits for the
 * pool, and peers that never finish their Connect take nothing from it.
 */
static bool try_heap(const struct nvme_tcp_connection *connection, struct transport_request *base,
		     uint32_t length)
{
	return unlikely(!connection->is_connected) && length <= PDU_ADMIN_IN_CAPSULE_SIZE &&
	       transport_request_use_heap(base, length);
}

/* The time for which a host is waited for starts when it has nothing older to take. */
static void start_waiting_for_host(struct nvme_tcp_connection *connection)
{
	if (!connection->stream.sends.length)
		connection->progressed_at = connection->stream.worker->loop.now;
}

bool nvme_tcp_request_get_input_buffer(struct nvme_tcp_connection *connection,
				       struct nvme_tcp_request *request, const struct nvme_sqe *sqe,
				       uint32_t length)
{
	if (try_heap(connection, &request->base, length))
		return true;
	if (unlikely(!buffer_queue_get_for_input(&connection->buffers, &request->base, sqe, length,
						 connection->r2ts > connection->revoked_r2ts)))
		return false;
	start_waiting_for_host(connection);
	return true;
}

/* The send queue must have room for every outstanding response, this one's, and a C2HTermReq. */
static bool can_respond_to_one_more(const struct nvme_tcp_connection *connection)
{
	uint32_t responses = connection->outstanding + 2;

	return send_queue_has_room(connection->answers, responses * PIECES_PER_COMMAND,
				   responses * HEADER_BYTES_PER_COMMAND);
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

	if (unlikely(!nvme_tcp_has_free_request(connection) ||
		     !can_respond_to_one_more(connection)))
		return NULL;
	if (unlikely(list_is_empty(&connection->free_requests)))
		nvme_tcp_requests_grow(connection);

	struct nvme_tcp_request *request =
		list_first(&connection->free_requests, struct nvme_tcp_request, in_free);
	struct transport_request *base = &request->base;

	base->device = target_queue_device(&connection->queue, sqe);
	if (capsule_length &&
	    unlikely(!nvme_tcp_request_get_input_buffer(connection, request, sqe, capsule_length)))
		return NULL;
	list_take_first(&connection->free_requests);
	connection->outstanding++;
	request->state = REQUEST_AWAITS_CAPSULE;
	request_start_timing(&base->target, connection->stream.worker->loop.now);
	base->target.sqe = *sqe;
	base->target.length = sqe->sgl.length;
	base->failure = target_request_prepare(&base->target);
	if (likely(!base->failure) && base->target.length)
		base->failure = check_sgl(sqe, capsule_length);
	counter_add(&connection->commands, 1);
	counter_add(&connection->bytes[sqe->opcode & NVME_DIRECTION_TO_CONTROLLER],
		    base->failure ? 0 : base->target.length);
	if (connection->queue.qid)
		counter_add(connection->stream.lifted ? &counters->xdp_commands
						      : &counters->socket_commands,
			    1);
	return request;
}

/* Start. */

/* More would only tie up buffers, and make one send hold up the worker's other hosts. */
static bool has_enough_to_send(const struct nvme_tcp_connection *connection)
{
	return stream_unsent(&connection->stream) + nvme_tcp_unsealed_length(connection) >=
	       worker_pass_budget(connection->stream.worker);
}

/* The host is not answering R2Ts, or its answer would not be read. A fused pair must still go. */
static bool r2t_would_be_in_vain(const struct nvme_tcp_connection *connection,
				 const struct transport_request *base)
{
	return (connection->revoked_r2ts || buffer_waiter_is_waiting(&connection->buffers.input)) &&
	       !transport_request_has_fuse_flags(base) && !base->heap_data;
}

static ALWAYS_INLINE bool get_buffer(struct buffer_queue *buffers, struct transport_request *base)
{
	struct nvme_tcp_connection *connection = from_buffers(buffers);

	if (transport_request_is_read(base)) {
		if (has_enough_to_send(connection)) {
			buffer_queue_note_host_behind(buffers);
			return false;
		}
	} else if (try_heap(connection, base, base->target.length)) {
		return true;
	} else if (unlikely(r2t_would_be_in_vain(connection, base))) {
		if (connection->revoked_r2ts)
			buffer_queue_note_host_behind(buffers);
		return false;
	}
	if (!buffer_queue_get(buffers, base))
		return false;
	start_waiting_for_host(connection);
	return true;
}

static void fetch_data(struct buffer_queue *buffers, struct transport_request *base)
{
	nvme_tcp_r2t_send(from_buffers(buffers), from_base(base));
}

static void execute(struct buffer_queue *buffers, struct transport_request *base)
{
	nvme_tcp_request_execute(from_buffers(buffers), from_base(base));
}

static void queued(struct buffer_queue *buffers, bool is_first)
{
	if (is_first)
		nvme_tcp_connection_schedule_work(from_buffers(buffers));
}

static void retry(struct buffer_queue *buffers)
{
	nvme_tcp_connection_retry(from_buffers(buffers));
}

const struct buffer_queue_ops nvme_tcp_buffer_ops = {get_buffer, fetch_data, execute, queued,
						     retry};

void nvme_tcp_request_start(struct nvme_tcp_connection *connection,
			    struct nvme_tcp_request *request)
{
	struct target_request *target = &request->base.target;

	/* Devices want the data at the start of the buffer. */
	if (unlikely(target->sqe.sgl.address) && !request->base.failure && target->length) {
		uint8_t *data = transport_request_data(&request->base);

		if (data)
			memmove(data, data + target->sqe.sgl.address, target->length);
	}
	if (!buffer_queue_submit(&connection->buffers, &request->base, &nvme_tcp_buffer_ops))
		request->state = REQUEST_AWAITS_BUFFER;
}

/* Execute. */

void nvme_tcp_request_execute(struct nvme_tcp_connection *connection,
			      struct nvme_tcp_request *request)
{
	request->state = REQUEST_AWAITS_TARGET;
	connection->executing++;
	transport_request_pass_to_device(&request->base);
	if (unlikely(request->base.failure)) {
		target_request_fail(&request->base.target, request->base.failure);
		return;
	}
	target_request_execute(&request->base.target);
}

void nvme_tcp_request_repeat(struct target_request *read)
{
	struct nvme_tcp_request *request = container_of(read, struct nvme_tcp_request, base.target);
	struct nvme_tcp_connection *connection =
		container_of(read->queue, struct nvme_tcp_connection, queue);

	if (connection->has_ended) {
		target_request_fail(read, NVME_SC_ABORT_QUEUE);
		return;
	}
	connection->executing--;
	request->state = REQUEST_AWAITS_BUFFER;
	buffer_queue_put(&connection->buffers, &request->base);
	buffer_queue_add(&connection->buffers, &request->base);
	nvme_tcp_connection_schedule_work(connection);
}

/* Complete and respond. */

void nvme_tcp_request_complete(struct target_request *completed)
{
	struct nvme_tcp_request *request =
		container_of(completed, struct nvme_tcp_request, base.target);
	struct nvme_tcp_connection *connection =
		container_of(completed->queue, struct nvme_tcp_connection, queue);

	connection->executing--;
	if (unlikely(connection->has_ended)) {
		if (worker_has_observers(connection->stream.worker))
			nvme_tcp_observe_drop(connection, request);
		nvme_tcp_request_free(connection, request);
		return;
	}
	if (unlikely(!connection->is_connected) && target_queue_is_ready(&connection->queue)) {
		nvme_tcp_connection_note_connected(connection);
		if (connection->queue.qid) {
			connection->pending_connect = request;
			return;
		}
	}
	nvme_tcp_request_respond(connection, request);
	if (unlikely(connection->move_is_pending || connection->receiver.state == RECEIVE_BLOCKED))
		nvme_tcp_connection_schedule_work(connection);
}

/* The buffer goes to the send queue, which frees it once the host has the data. */
static void send_data(struct nvme_tcp_connection *connection, struct target_request *target,
		      uint8_t flags)
{
	struct send_queue *sends = connection->answers;
	const struct pdu_transfer header = {.cid = target->sqe.cid, .length = target->length};

	nvme_tcp_send_header(connection, PDU_C2H_DATA, flags, &header, sizeof(header),
			     target->length);
	buffer_pass_to_host(&connection->buffers.user, target->data);

	const void *bytes =
		send_queue_add_buffer(sends, target->data, target->length, target->answer_is_zeros);

	if (connection->format.digests & PDU_DIGEST_DATA) {
		uint32_t digest = crc32c(bytes, target->length);

		memcpy(send_queue_add_headers(sends, sizeof(digest)), &digest, sizeof(digest));
	}
	target->data = NULL;
}

void nvme_tcp_request_respond(struct nvme_tcp_connection *connection,
			      struct nvme_tcp_request *request)
{
	struct target_request *target = &request->base.target;
	bool has_data = transport_request_returns_data(&request->base);
	/* The SUCCESS flag stands for a completion that is all zero, so it cannot carry SQHD. */
	bool omits_response = has_data && connection->queue.flow_control_disabled &&
			      connection->options->c2h_success && !target->cqe.result;

	/* Time spent in the backend does not count towards a stall of the host. */
	start_waiting_for_host(connection);
	if (has_data)
		send_data(connection, target,
			  PDU_FLAG_LAST | (omits_response ? PDU_FLAG_SUCCESS : 0));
	if (!omits_response) {
		const struct pdu_response response = {.cqe = target->cqe};

		nvme_tcp_send_header(connection, PDU_RESPONSE, 0, &response, sizeof(response), 0);
	}
	latency_sample(&connection->stream.worker->latency, target->admitted_at);
	if (worker_has_observers(connection->stream.worker))
		nvme_tcp_observe_answer(connection, request);
	nvme_tcp_request_free(connection, request);
	stream_send_soon(&connection->stream);
}
