/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Moves a connection to another worker, to the other path, or both.
 *
 * A backend completes an I/O on the thread that submitted it. So the connection first pauses until
 * its backends are done, and then goes to the new worker as a message, with its buffers.
 *
 * An upgrade parks it between the two workers. It then arrives at its old one, or in the successor.
 */
#include "daemon/transport/tcp/observed.h"

#define MOVE_TIMEOUT (3 * SECOND)

static const char closing[] = STREAM_IS_CLOSING;

static struct nvme_tcp_connection *from_control_op(struct message *message)
{
	return container_of(message, struct nvme_tcp_connection, control_op.message);
}

static void finish_move(struct nvme_tcp_connection *connection, const char *failure)
{
	connection->move_is_pending = false;
	loop_timer_cancel(&connection->move_timer);
	nvme_tcp_control_op_finish(connection, failure);
}

static const char *change_path(struct nvme_tcp_connection *connection)
{
	const struct nvme_tcp_control_op *op = &connection->control_op;
	struct stream *stream = &connection->stream;

	if (op->path == TO_SOCKET && stream->lifted)
		return stream_hand_back(stream, op->reason);
	if (op->path == TO_SOCKET) {
		stream->socket_reason = op->reason;
		stream->must_leave_engine = false; /* it may have left before it was told to */
	}
	if (op->path != TO_XDP || stream->lifted)
		return NULL;

	const char *obstacle = op->only_if_healthy && !stream_socket_is_healthy(stream)
				       ? "the host is not acknowledging what is sent to it"
				       : stream_lift(stream, op->attachment, &op->route);

	if (obstacle)
		stream->socket_reason = obstacle;
	return obstacle;
}

static void join_worker(struct nvme_tcp_connection *connection, struct worker *worker)
{
	connection->buffers.is_paused = connection->move_is_pending = false;
	buffer_user_join(&connection->buffers.user, worker);
	target_queue_set_thread(&connection->queue, worker->target);
	stream_join(&connection->stream, worker);
	nvme_tcp_observe_join(connection);
}

static void arrive(struct message *message)
{
	struct nvme_tcp_connection *connection = from_control_op(message);
	struct worker *worker = connection->control_op.worker;

	join_worker(connection, worker);
	if (connection->pending_connect) {
		/* Lifting is simplest now: the host is waiting, and both TCP queues are empty. */
		change_path(connection);
		nvme_tcp_request_respond(connection, connection->pending_connect);
		connection->pending_connect = NULL;
	} else {
		counter_add(&worker->counters.core_moves, 1);
		target_queue_pause_input(&connection->queue, false);
	}
	stream_resume(&connection->stream);
	nvme_tcp_connection_schedule_work(connection);
	finish_move(connection, NULL);
}

static void end_pause(struct nvme_tcp_connection *connection, const char *failure)
{
	connection->buffers.is_paused = false;
	target_queue_pause_input(&connection->queue, false);
	stream_resume(&connection->stream);
	nvme_tcp_connection_schedule_work(connection);
	finish_move(connection, failure);
}

static void unpark(struct message *message)
{
	struct nvme_tcp_connection *connection = from_control_op(message);

	join_worker(connection, connection->control_op.worker);
	nvme_tcp_requests_take_up_inherited(connection);
	end_pause(connection, NULL);
}

static void end_parked(struct message *message)
{
	struct nvme_tcp_connection *connection = from_control_op(message);

	join_worker(connection, connection->control_op.worker);
	nvme_tcp_connection_end(connection, NVME_TCP_CLOSE_LINGER);
	finish_move(connection, NULL);
}

void nvme_tcp_connection_post_unpark(struct nvme_tcp_connection *connection, bool must_end)
{
	connection->control_op.parks_by = 0;
	worker_post(connection->control_op.worker, &connection->control_op.message,
		    must_end ? end_parked : unpark);
}

void nvme_tcp_move_if_idle(struct nvme_tcp_connection *connection)
{
	if (nvme_tcp_connection_has_backend_io(connection))
		return;

	/* Nothing can fail after this, so a move that fails has changed nothing. */
	const char *failure = connection->pending_connect ? NULL : change_path(connection);

	if (connection->has_ended) /* the end has cancelled the move */
		return;
	if (failure) {
		end_pause(connection, failure);
		return;
	}
	/* A hand-back may have delivered the last data of a write. */
	if (nvme_tcp_connection_has_backend_io(connection))
		return;
	loop_timer_cancel(&connection->move_timer);
	loop_task_cancel(&connection->work);
	nvme_tcp_observe_leave(connection);
	buffer_queue_stop_waiting(&connection->buffers);
	buffer_user_leave(&connection->buffers.user);
	target_queue_leave_thread(&connection->queue);
	if (connection->control_op.parks_by) {
		nvme_tcp_observe_park(connection);
		stream_leave(&connection->stream, NULL);
		finish_move(connection, NULL);
		return;
	}
	stream_leave(&connection->stream, connection->control_op.worker);
	worker_post(connection->control_op.worker, &connection->control_op.message, arrive);
}

/* A pending move holds up the host's commands, and any close that the owner wants to post. */
static void move_timed_out(struct loop_timer *timer)
{
	struct nvme_tcp_connection *connection =
		container_of(timer, struct nvme_tcp_connection, move_timer);

	end_pause(connection, target_queue_describe_wait(&connection->queue)
				      ?: "a backend is too slow in finishing its I/O");
}

static void handle_move(struct message *message)
{
	struct nvme_tcp_connection *connection = from_control_op(message);
	struct worker *worker = connection->stream.worker;
	uint64_t parks_by = connection->control_op.parks_by;

	if (connection->has_ended || (connection->control_op.worker == worker && !parks_by)) {
		finish_move(connection, connection->has_ended ? closing : change_path(connection));
		return;
	}
	connection->buffers.is_paused = connection->move_is_pending = true;
	if (!connection->pending_connect)
		target_queue_pause_input(&connection->queue, true);
	loop_timer_set(&worker->loop, &connection->move_timer,
		       parks_by ?: worker->loop.now + MOVE_TIMEOUT);
	nvme_tcp_move_if_idle(connection);
}

void nvme_tcp_connection_post_move(struct nvme_tcp_connection *connection, struct worker *worker)
{
	worker_post(worker, &connection->control_op.message, handle_move);
}

void nvme_tcp_move_cancel(struct nvme_tcp_connection *connection)
{
	if (connection->move_is_pending)
		finish_move(connection, closing);
}

void nvme_tcp_move_init(struct nvme_tcp_connection *connection)
{
	loop_timer_init(&connection->move_timer, move_timed_out);
}
