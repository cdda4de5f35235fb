/* SPDX-License-Identifier: BSD-3-Clause */
/* A connection's start, its moves between threads and paths, and its end. */
#include "daemon/transport/tcp/connection.h"

#include "nvme/support/log.h"

#define MOVE_PATIENCE (3 * SECOND)
#define STALL_BEFORE_SPILLING (100 * MILLISECOND)
#define STALL_BEFORE_EVICTION (3 * SECOND)

/* What the control thread hears. */

static void tell_connected(struct message *message)
{
	struct nvme_tcp_connection *connection =
		container_of(message, struct nvme_tcp_connection, connected);

	connection->events->connected(connection);
}

static void tell_ended(struct message *message)
{
	struct nvme_tcp_connection *connection =
		container_of(message, struct nvme_tcp_connection, ended);

	connection->events->ended(connection);
}

static void tell_finished(struct message *message)
{
	struct nvme_tcp_connection *connection =
		container_of(message, struct nvme_tcp_connection, finished);

	connection->events->finished(connection);
}

static struct nvme_tcp_connection *from_control_op(struct message *message)
{
	return container_of(message, struct nvme_tcp_connection, control_op.message);
}

static void report_control_op_done(struct message *message)
{
	from_control_op(message)->events->control_op_done(from_control_op(message));
}

static void finish_control_op(struct nvme_tcp_connection *connection, const char *failure)
{
	connection->move_is_pending = false;
	loop_timer_cancel(&connection->move_timer);
	connection->control_op.failure = failure;
	worker_post(connection->control, &connection->control_op.message, report_control_op_done);
}

void nvme_tcp_connection_note_connected(struct nvme_tcp_connection *connection)
{
	connection->is_connected = true;
	connection->is_held = connection->queue.qid;
	if (!connection->queue.qid)
		connection->stream.socket_reason = "admin queues are served by the kernel's TCP";
	worker_post(connection->control, &connection->connected, tell_connected);
}

/* The end. */

static const char closing[] = "the connection is closing";

void nvme_tcp_connection_end(struct nvme_tcp_connection *connection, uint64_t linger)
{
	if (!connection->has_ended) {
		connection->has_ended = true;
		nvme_tcp_receive_stop(connection);
		nvme_tcp_requests_abandon(connection);
		if (connection->move_is_pending)
			finish_control_op(connection, closing);
		target_queue_stop(&connection->queue);
		/* Before the host can see the close, so that its queue id is free when it does. */
		worker_post(connection->control, &connection->ended, tell_ended);
	}
	stream_close(&connection->stream, linger);
}

static void handle_close(struct message *message)
{
	struct nvme_tcp_connection *connection = from_control_op(message);

	nvme_tcp_connection_end(connection, connection->control_op.linger);
	finish_control_op(connection, NULL);
}

void nvme_tcp_connection_post_close(struct nvme_tcp_connection *connection, struct worker *worker)
{
	worker_post(worker, &connection->control_op.message, handle_close);
}

/* Moves. */

static const char *change_path(struct nvme_tcp_connection *connection)
{
	const struct nvme_tcp_control_op *op = &connection->control_op;
	struct stream *stream = &connection->stream;

	if (op->path == TO_SOCKET && stream->lifted)
		return stream_hand_back(stream, op->reason);
	if (op->path == TO_SOCKET)
		stream->socket_reason = op->reason;
	if (op->path != TO_XDP || stream->lifted)
		return NULL;

	const char *obstacle = op->only_if_healthy && !stream_socket_is_healthy(stream)
				       ? "the host is not acknowledging what is sent to it"
				       : stream_lift(stream, op->interface, &op->route);

	if (obstacle)
		stream->socket_reason = obstacle;
	return obstacle;
}

static void arrive(struct message *message)
{
	struct nvme_tcp_connection *connection = from_control_op(message);
	struct worker *worker = connection->control_op.worker;

	connection->is_held = connection->move_is_pending = false;
	buffer_user_join(&connection->buffers, worker);
	target_queue_set_thread(&connection->queue, worker->target);
	stream_join(&connection->stream, worker);
	if (connection->held_connect) {
		/* The simple moment to lift: the host is waiting, and both TCP queues are empty. */
		change_path(connection);
		nvme_tcp_request_respond(connection, connection->held_connect);
		connection->held_connect = NULL;
	} else {
		counter_add(&worker->counters.core_moves, 1);
		target_queue_pause_input(&connection->queue, false);
	}
	stream_resume(&connection->stream);
	nvme_tcp_connection_advance(connection);
	finish_control_op(connection, NULL);
}

static void abandon_move(struct nvme_tcp_connection *connection, const char *failure)
{
	connection->is_held = false;
	target_queue_pause_input(&connection->queue, false);
	stream_resume(&connection->stream);
	nvme_tcp_connection_advance(connection);
	finish_control_op(connection, failure);
}

static bool is_in_backend(const struct nvme_tcp_connection *connection)
{
	return connection->executing > connection->queue.movable;
}

/* A backend completes on the thread that submitted, so the connection waits for it to do so. */
static void leave_when_idle(struct nvme_tcp_connection *connection)
{
	if (is_in_backend(connection))
		return;

	/* The last thing that can fail, so that a move that cannot be made changes nothing. */
	const char *failure = connection->held_connect ? NULL : change_path(connection);

	if (connection->has_ended) /* which has answered the order */
		return;
	if (failure) {
		abandon_move(connection, failure);
		return;
	}
	/* A hand-back may have delivered the last data of a write. */
	if (is_in_backend(connection))
		return;
	loop_timer_cancel(&connection->move_timer);
	loop_task_cancel(&connection->advance);
	buffer_user_leave(&connection->buffers);
	target_queue_leave_thread(&connection->queue);
	stream_leave(&connection->stream, connection->control_op.worker);
	worker_post(connection->control_op.worker, &connection->control_op.message, arrive);
}

/* The host is kept waiting meanwhile, and so is any order to close. */
static void give_up_moving(struct loop_timer *timer)
{
	abandon_move(container_of(timer, struct nvme_tcp_connection, move_timer),
		     "a backend is too slow in finishing its I/O");
}

static void handle_move(struct message *message)
{
	struct nvme_tcp_connection *connection = from_control_op(message);
	struct worker *worker = connection->stream.worker;

	if (connection->has_ended || connection->control_op.worker == worker) {
		finish_control_op(connection,
				  connection->has_ended ? closing : change_path(connection));
		return;
	}
	connection->is_held = connection->move_is_pending = true;
	if (!connection->held_connect)
		target_queue_pause_input(&connection->queue, true);
	loop_timer_set(&worker->loop, &connection->move_timer, worker->loop.now + MOVE_PATIENCE);
	leave_when_idle(connection);
}

void nvme_tcp_connection_post_move(struct nvme_tcp_connection *connection, struct worker *worker)
{
	worker_post(worker, &connection->control_op.message, handle_move);
}

static void retry_buffers(struct buffer_user *user)
{
	struct nvme_tcp_connection *connection =
		container_of(user, struct nvme_tcp_connection, buffers);

	if (connection->has_ended || connection->is_held)
		return;
	nvme_tcp_requests_grant_buffers(connection);
	nvme_tcp_receive_unblock(connection);
}

/* Whatever waits. A task, so that nothing on the stack refers to a connection that leaves. */
static void advance(struct loop_task *task)
{
	struct nvme_tcp_connection *connection =
		container_of(task, struct nvme_tcp_connection, advance);

	if (connection->has_ended) {
		if (!connection->is_drained || connection->stream.phase != STREAM_CLOSED)
			return;
		buffer_user_leave(&connection->buffers);
		worker_post(connection->control, &connection->finished, tell_finished);
	} else if (connection->move_is_pending) {
		leave_when_idle(connection);
	} else {
		retry_buffers(&connection->buffers);
		stream_send_now(&connection->stream);
	}
}

/* What the stream, the buffer pool and the target tell the connection. */

static struct nvme_tcp_connection *from_stream(struct stream *stream)
{
	return container_of(stream, struct nvme_tcp_connection, stream);
}

static void stream_sent(struct stream *stream)
{
	struct nvme_tcp_connection *connection = from_stream(stream);

	connection->progressed_at = stream->worker->loop.now;
	if (!list_is_empty(&connection->awaiting_buffer) ||
	    unlikely(connection->receiver.state == RECEIVE_BLOCKED))
		nvme_tcp_connection_advance(connection);
}

static void stream_ended(struct stream *stream, const char *cause)
{
	log_debug("%s: %s", from_stream(stream)->peer,
		  cause ? cause : "the host closed the connection");
	nvme_tcp_connection_end(from_stream(stream), TCP_CLOSE_LINGER);
}

static void stream_closed(struct stream *stream)
{
	nvme_tcp_connection_advance(from_stream(stream));
}

/* In-capsule data has a buffer beside the ration, from when its header has come. */
static bool stalls_in_capsule(const struct nvme_tcp_connection *connection, uint64_t now)
{
	const struct pdu_receiver *receiver = &connection->receiver;

	return receiver->state >= RECEIVE_PADDING && receiver->state <= RECEIVE_DATA_DIGEST &&
	       receiver->request->state == REQUEST_AWAITS_CAPSULE_DATA &&
	       !receiver->request->is_on_heap &&
	       now >= receiver->request->target.admitted_at + STALL_BEFORE_EVICTION;
}

/* Unread answers can wait on the heap, up to a limit. Other buffers can only be taken by force. */
static void yield_buffers(struct buffer_user *user, bool may_spill, bool others_starve)
{
	struct nvme_tcp_connection *connection =
		container_of(user, struct nvme_tcp_connection, buffers);
	uint64_t stalled_for = user->worker->loop.now - connection->progressed_at;

	if (may_spill && user->held && stalled_for >= STALL_BEFORE_SPILLING)
		send_queue_move_to_heap(&connection->stream.sends);

	bool has_stalled = (user->held && stalled_for >= STALL_BEFORE_EVICTION) ||
			   stalls_in_capsule(connection, user->worker->loop.now);

	/* While it has I/O in a backend, the stall may be ours. */
	if (!others_starve || !has_stalled || is_in_backend(connection))
		return;
	log_warning("%s: closing the connection: the host has stalled, and holds buffers that "
		    "others need",
		    connection->peer);
	nvme_tcp_connection_end(connection, 0);
}

static struct nvme_tcp_connection *from_queue(struct target_queue *queue)
{
	return container_of(queue, struct nvme_tcp_connection, queue);
}

static void queue_drained(struct target_queue *queue)
{
	from_queue(queue)->is_drained = true;
	nvme_tcp_connection_advance(from_queue(queue));
}

static void queue_disconnect(struct target_queue *queue)
{
	from_queue(queue)->events->disconnect(from_queue(queue));
}

int nvme_tcp_connection_open(struct nvme_tcp_connection *connection, struct target *target, int fd,
			     const struct target_address *listen_address,
			     const struct endpoints *endpoints)
{
	static const struct stream_events stream_events = {stream_sent, stream_ended,
							   stream_closed};
	static const struct target_transport_ops transport_ops = {nvme_tcp_request_complete,
								  queue_drained, queue_disconnect};
	struct target_address peer;

	address_from_socket(&peer, &endpoints->peer);
	address_format(&peer, connection->peer);
	connection->stream.events = &stream_events;
	connection->stream.priority = connection->options->socket_priority;
	nvme_tcp_receive_init(connection);

	int result = nvme_tcp_requests_init(connection);

	if (result == 0)
		result = stream_open(&connection->stream, connection->control, fd, endpoints,
				     "it is still connecting");
	if (result < 0) {
		nvme_tcp_requests_destroy(connection);
		return result;
	}
	loop_task_init(&connection->advance, advance);
	loop_timer_init(&connection->move_timer, give_up_moving);
	connection->buffers.retry = retry_buffers;
	connection->buffers.yield = yield_buffers;
	buffer_user_join(&connection->buffers, connection->control);
	connection->queue.ops = &transport_ops;
	connection->queue.limits = &connection->options->limits;
	connection->queue.listen_address = *listen_address;
	address_from_socket(&connection->queue.local_address, &endpoints->local);
	address_from_socket(&connection->queue.peer_address, &endpoints->peer);
	target_queue_init(&connection->queue, target);
	return 0;
}

void nvme_tcp_connection_destroy(struct nvme_tcp_connection *connection)
{
	target_queue_release(&connection->queue);
	nvme_tcp_requests_destroy(connection);
}
