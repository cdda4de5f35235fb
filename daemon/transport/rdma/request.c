/* SPDX-License-Identifier: BSD-3-Clause */
/* Takes a command from its receive to the target and back. send.c moves its data. */
#include "daemon/transport/rdma/connection.h"

#include "daemon/transport/timing.h"
#include "nvme/support/cache_lines.h"

#include <errno.h>
#include <stdlib.h>

/* Until it has connected, a host is unknown, and needs only one command at a time. */
#define MAX_EARLY_BACKLOG 4

/* Requests are set up as they are first needed, so a shallow load touches little memory. */
static struct rdma_request *next_free_request(struct rdma_connection *connection)
{
	if (unlikely(list_is_empty(&connection->free_requests))) {
		if (connection->requests_set_up == connection->request_count)
			return NULL;

		struct rdma_request *request = &connection->requests[connection->requests_set_up++];

		*request = (struct rdma_request){.state = RDMA_REQUEST_FREE};
		transport_request_init(&request->base, &connection->queue, &connection->buffers);
		list_append(&connection->free_requests, &request->in_connection);
	}
	return list_first(&connection->free_requests, struct rdma_request, in_connection);
}

static struct command_record record_of(const struct rdma_request *request,
				       enum command_outcome outcome, uint64_t now)
{
	uint64_t responded_at =
		request->state == RDMA_REQUEST_AWAITS_DELIVERY ? request->responded_at : now;
	struct command_record record = transport_request_record(
		&request->base,
		request->state == RDMA_REQUEST_AWAITS_DATA ? STAGE_FETCH : STAGE_TARGET,
		responded_at);

	record.waited[WAIT_NETWORK] += time_since(responded_at, now);
	record.path = COMMAND_ON_RDMA;
	record.outcome = outcome;
	return record;
}

static void report_end(struct rdma_connection *connection, const struct rdma_request *request)
{
	if (!transport_request_is_io(&request->base) ||
	    !worker_observes(connection->worker, &connection->queue))
		return;

	bool is_answered =
		request->state == RDMA_REQUEST_AWAITS_DELIVERY && connection->phase < RDMA_CLOSING;
	const struct command_record record = record_of(
		request, is_answered ? COMMAND_ANSWERED : COMMAND_UNANSWERED, clock_now());

	worker_report_command(connection->worker, &connection->queue, &record);
}

static void report_in_progress(struct buffer_queue *buffers, struct command_observer *observer)
{
	struct rdma_connection *connection = container_of(buffers, struct rdma_connection, buffers);

	for (uint32_t i = 0; i < connection->requests_set_up; i++) {
		const struct rdma_request *request = &connection->requests[i];

		if (request->state == RDMA_REQUEST_FREE || !transport_request_is_io(&request->base))
			continue;

		const struct command_record record =
			record_of(request, COMMAND_IN_PROGRESS, connection->worker->loop.now);

		observer->observe(observer, &connection->queue, &record);
	}
	list_for_each(struct rdma_receive, receive, &connection->backlog, in_backlog)
		transport_report_unadmitted(observer, &connection->queue, receive->sqe,
					    receive->backlogged_at, COMMAND_ON_RDMA);
}

void rdma_request_free(struct rdma_connection *connection, struct rdma_request *request)
{
	if (worker_has_observers(connection->worker))
		report_end(connection, request);
	buffer_queue_put(&connection->buffers, &request->base);
	request->state = RDMA_REQUEST_FREE;
	list_prepend(&connection->free_requests, &request->in_connection);
}

void rdma_requests_free_all(struct rdma_connection *connection, struct list *requests)
{
	while (!list_is_empty(requests))
		rdma_request_free(connection, container_of(list_take_first(requests),
							   struct rdma_request, in_connection));
}

nvme_status_t rdma_request_prepare(struct rdma_request *request)
{
	nvme_status_t status = target_request_prepare(&request->base.target);

	if (unlikely(request->sgl_failure) && status == (NVME_SC_SGL_INVALID_DATA | NVME_SC_DNR))
		return request->sgl_failure;
	return status;
}

void rdma_request_execute(struct rdma_connection *connection, struct rdma_request *request)
{
	request->state = RDMA_REQUEST_AWAITS_TARGET;
	connection->executing++;
	if (likely(!request->is_forwarded))
		transport_request_pass_to_device(&request->base);
	if (unlikely(request->is_forwarded))
		rdma_forward_to_control(connection);
	else if (unlikely(request->base.failure))
		target_request_fail(&request->base.target, request->base.failure);
	else
		target_request_execute(&request->base.target);
}

void rdma_request_complete(struct target_request *completed)
{
	struct rdma_request *request = container_of(completed, struct rdma_request, base.target);
	struct rdma_connection *connection =
		container_of(completed->queue, struct rdma_connection, queue);

	if (unlikely(request->is_forwarded)) {
		rdma_forward_complete(connection);
		return;
	}
	connection->executing--;
	if (likely(connection->phase == RDMA_SERVING)) {
		if (transport_request_returns_data(&request->base))
			buffer_pass_to_host(&connection->buffers.user, completed->data);
		rdma_sends_respond(connection, request);
		return;
	}
	rdma_request_free(connection, request);
	rdma_connection_schedule_work(connection);
}

void rdma_request_repeat(struct target_request *read)
{
	struct rdma_request *request = container_of(read, struct rdma_request, base.target);
	struct rdma_connection *connection =
		container_of(read->queue, struct rdma_connection, queue);

	if (connection->phase != RDMA_SERVING) {
		target_request_fail(read, NVME_SC_ABORT_QUEUE);
		return;
	}
	connection->executing--;
	request->state = RDMA_REQUEST_AWAITS_BUFFER;
	buffer_queue_put(&connection->buffers, &request->base);
	buffer_queue_add(&connection->buffers, &request->base);
}

static struct rdma_connection *from_buffers(struct buffer_queue *buffers)
{
	return container_of(buffers, struct rdma_connection, buffers);
}

static void fetch_data(struct buffer_queue *buffers, struct transport_request *base)
{
	rdma_sends_fetch(from_buffers(buffers), container_of(base, struct rdma_request, base));
}

static void execute(struct buffer_queue *buffers, struct transport_request *base)
{
	rdma_request_execute(from_buffers(buffers), container_of(base, struct rdma_request, base));
}

static void queued(struct buffer_queue *buffers, bool is_first)
{
	struct rdma_connection *connection = from_buffers(buffers);

	counter_add(&connection->counters->pending_data_buffer, 1);
	if (is_first)
		rdma_connection_schedule_work(connection);
}

static void retry(struct buffer_queue *buffers)
{
	rdma_connection_retry(from_buffers(buffers));
}

static const struct buffer_queue_ops buffer_ops = {buffer_queue_get, fetch_data, execute, queued,
						   retry};

int rdma_requests_init(struct rdma_connection *connection)
{
	list_init(&connection->backlog);
	list_init(&connection->free_requests);
	buffer_queue_init(&connection->buffers, &buffer_ops);
	connection->buffers.report_in_progress = report_in_progress;
	/* A queue's worth of commands may come before the last responses' Sends have completed. */
	connection->request_count = 2 * connection->depth;
	connection->requests =
		cache_lines_alloc(connection->request_count * sizeof(*connection->requests));
	return connection->requests ? 0 : -ENOMEM;
}

static void start(struct rdma_connection *connection, struct rdma_request *request)
{
	struct target_request *target = &request->base.target;

	request->is_forwarded = !connection->owns_queue;
	if (unlikely(request->is_forwarded)) {
		/* Its data is fetched before any check. A length of 0 makes the check fail. */
		connection->forwarded = request;
		request->base.failure = NVME_SC_SUCCESS;
		if (target->length > connection->queue.limits->max_io_size)
			target->length = 0;
	} else {
		request->base.failure = rdma_request_prepare(request);
		counter_add(&connection->worker->counters.rdma_commands, connection->qid != 0);
	}
	counter_add(&connection->counters->requests, 1);
	counter_add(&connection->commands, 1);
	counter_add(&connection->bytes[target->sqe.opcode & NVME_DIRECTION_TO_CONTROLLER],
		    request->base.failure ? 0 : target->length);
	if (!buffer_queue_submit(&connection->buffers, &request->base, &buffer_ops))
		request->state = RDMA_REQUEST_AWAITS_BUFFER;
}

static bool take_capsule_data(struct rdma_connection *connection, struct rdma_request *request,
			      struct rdma_receive *receive)
{
	struct buffer_queue *buffers = &connection->buffers;
	struct transport_request *base = &request->base;
	uint32_t offset = request->sgl.capsule_offset, length = request->sgl.length;

	if (likely(buffer_queue_get_for_input(
		    buffers, base, &base->target.sqe,
		    rdma_receive_buffer_size(connection->receives, offset, length), false))) {
		base->target.data =
			rdma_receive_take_data(connection->receives, receive, offset, length,
					       &buffers->user, base->target.data);
		return true;
	}
	if (!connection->owns_queue ||
	    !transport_request_spill(base, (uint8_t *)receive->capsule + offset, length))
		return false;
	buffer_waiter_cancel(&buffers->input);
	return true;
}

/* Copies all that is needed out of a receive. Returns NULL if the command has to wait. */
static struct rdma_request *admit(struct rdma_connection *connection, struct rdma_receive *receive)
{
	struct rdma_request *request = connection->forwarded ? NULL : next_free_request(connection);

	if (unlikely(!request))
		return NULL;

	struct target_request *target = &request->base.target;
	const struct rdma_sgl *sgl = &request->sgl;

	target->sqe = *receive->sqe;
	request->sgl_failure = rdma_sgl_parse(&request->sgl, &target->sqe, receive->capsule,
					      receive->capsule_length);
	request->base.device = target_queue_device(&connection->queue, &target->sqe);
	if (sgl->length && !sgl->segment_count &&
	    unlikely(!take_capsule_data(connection, request, receive)))
		return NULL;
	list_remove(&request->in_connection);
	target->length = sgl->length;
	request_start_timing(target, connection->worker->loop.now);
	return request;
}

static void drop_receive(struct rdma_connection *connection, struct rdma_receive *receive)
{
	if (connection->shares_receives)
		rdma_receive_recycle(connection->receives, receive);
}

void rdma_requests_receive(struct rdma_connection *connection, struct rdma_receive *receive,
			   uint32_t length)
{
	struct rdma_request *request;

	if (unlikely(length < sizeof(struct nvme_sqe))) {
		drop_receive(connection, receive);
		rdma_connection_abort(connection, "a capsule is shorter than a command");
		return;
	}
	receive->capsule_length = length - sizeof(struct nvme_sqe);
	if (likely(!connection->backlog_length) && likely(request = admit(connection, receive))) {
		rdma_receive_recycle(connection->receives, receive);
		start(connection, request);
		return;
	}
	counter_add(&connection->counters->pending_free_request, 1);
	if (!connection->backlog_length)
		connection->backlog_moved_at = connection->worker->loop.now;
	receive->backlogged_at = connection->worker->loop.now;
	list_append(&connection->backlog, &receive->in_backlog);
	target_queue_pause_input(&connection->queue, true);
	rdma_connection_watch_for_stall(connection);
	if (++connection->backlog_length >
	    (connection->owns_queue ? connection->depth : MAX_EARLY_BACKLOG))
		rdma_connection_abort(connection,
				      "the host sends more commands than its queue holds");
}

static struct rdma_receive *take_from_backlog(struct rdma_connection *connection)
{
	connection->backlog_moved_at = connection->worker->loop.now;
	if (--connection->backlog_length == 0)
		target_queue_pause_input(&connection->queue, false);
	return container_of(list_take_first(&connection->backlog), struct rdma_receive, in_backlog);
}

void rdma_requests_retry(struct rdma_connection *connection)
{
	struct rdma_request *request;

	buffer_queue_serve(&connection->buffers);
	while (connection->backlog_length &&
	       (request = admit(connection, list_first(&connection->backlog, struct rdma_receive,
						       in_backlog)))) {
		struct rdma_receive *receive = take_from_backlog(connection);

		transport_request_backdate(&request->base, receive->backlogged_at);
		rdma_receive_recycle(connection->receives, receive);
		start(connection, request);
	}
}

void rdma_requests_abandon(struct rdma_connection *connection)
{
	while (connection->backlog_length)
		drop_receive(connection, take_from_backlog(connection));
	for (uint32_t i = 0; i < connection->requests_set_up; i++) {
		struct rdma_request *request = &connection->requests[i];

		if (request->state != RDMA_REQUEST_AWAITS_BUFFER)
			continue;
		buffer_queue_remove(&request->base);
		rdma_request_free(connection, request);
	}
	buffer_queue_stop_waiting(&connection->buffers);
	rdma_requests_free_all(connection, &connection->to_fetch);
}
