/* SPDX-License-Identifier: BSD-3-Clause */
/* Opens and ends a connection, and handles the events of its stream, buffers and queue. */
#include "daemon/transport/tcp/connection.h"

#include "daemon/transport/tcp/handshake.h"
#include "daemon/transport/tcp/observed.h"
#include "daemon/transport/tcp/secure_channel.h"
#include "nvme/support/log.h"

#include <errno.h>

#define STALL_BEFORE_RECLAIM (100 * MILLISECOND)
#define STALL_BEFORE_EVICTION (3 * SECOND)

/* Events for the owner, on the control thread. */

static void report_connected(struct message *message)
{
	struct nvme_tcp_connection *connection =
		container_of(message, struct nvme_tcp_connection, connected);

	connection->events->connected(connection);
}

static void report_ended(struct message *message)
{
	struct nvme_tcp_connection *connection =
		container_of(message, struct nvme_tcp_connection, ended);

	connection->events->ended(connection);
}

static void report_finished(struct message *message)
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

void nvme_tcp_control_op_finish(struct nvme_tcp_connection *connection, const char *failure)
{
	connection->control_op.failure = failure;
	worker_post(connection->control, &connection->control_op.message, report_control_op_done);
}

void nvme_tcp_connection_note_connected(struct nvme_tcp_connection *connection)
{
	connection->is_connected = true;
	connection->buffers.user.host = target_queue_host(&connection->queue);
	connection->buffers.is_paused = connection->queue.qid;
	if (!connection->queue.qid)
		connection->stream.socket_reason = NVME_TCP_ADMIN_REASON;
	else /* the control thread's pool is too small to share with the kernel */
		zero_copy_consider(&connection->stream.zero_copy, &connection->stream.endpoints);
	connection->buffers.user.may_refer = connection->stream.zero_copy.is_allowed;
	worker_post(connection->control, &connection->connected, report_connected);
}

/* The end. */

void nvme_tcp_connection_end(struct nvme_tcp_connection *connection, uint64_t linger)
{
	if (!connection->has_ended) {
		connection->has_ended = true;
		nvme_tcp_receive_stop(connection);
		if (connection->handshake)
			nvme_tcp_handshake_cancel(connection);
		if (connection->tls)
			secure_channel_end(connection);
		nvme_tcp_observe_end(connection);
		nvme_tcp_requests_abandon(connection);
		nvme_tcp_move_cancel(connection);
		target_queue_stop(&connection->queue);
		/* Posted before the close, so that the queue id is free when the host sees that. */
		worker_post(connection->control, &connection->ended, report_ended);
	}
	stream_close(&connection->stream, linger);
}

static void handle_close(struct message *message)
{
	struct nvme_tcp_connection *connection = from_control_op(message);

	nvme_tcp_connection_end(connection, connection->control_op.linger);
	nvme_tcp_control_op_finish(connection, NULL);
}

void nvme_tcp_connection_post_close(struct nvme_tcp_connection *connection, struct worker *worker)
{
	worker_post(worker, &connection->control_op.message, handle_close);
}

/* Retries. */

void nvme_tcp_connection_retry(struct nvme_tcp_connection *connection)
{
	if (connection->has_ended || connection->buffers.is_paused)
		return;
	/* The input goes first, since no R2T is sent while it waits. */
	nvme_tcp_receive_unblock(connection);
	buffer_queue_serve(&connection->buffers);
	stream_send_now(&connection->stream);
}

/* This runs as a task, so that no caller still refers to a connection that moves or finishes. */
static void do_work(struct loop_task *task)
{
	struct nvme_tcp_connection *connection =
		container_of(task, struct nvme_tcp_connection, work);

	if (connection->has_ended) {
		if (!connection->is_drained || connection->stream.phase != STREAM_CLOSED ||
		    connection->handshake)
			return;
		buffer_user_leave(&connection->buffers.user);
		worker_post(connection->control, &connection->finished, report_finished);
	} else if (connection->move_is_pending) {
		nvme_tcp_move_if_idle(connection);
	} else {
		nvme_tcp_connection_retry(connection);
	}
}

/* Events of the stream, the buffer pool and the target. */

static struct nvme_tcp_connection *from_stream(struct stream *stream)
{
	return container_of(stream, struct nvme_tcp_connection, stream);
}

static void stream_sent(struct stream *stream)
{
	struct nvme_tcp_connection *connection = from_stream(stream);

	connection->progressed_at = stream->worker->loop.now;
	if (!buffer_queue_is_empty(&connection->buffers) ||
	    unlikely(connection->receiver.state == RECEIVE_BLOCKED))
		nvme_tcp_connection_schedule_work(connection);
}

static void stream_ended(struct stream *stream, const char *cause)
{
	log_debug("%s: %s", from_stream(stream)->peer,
		  cause ? cause : "the host closed the connection");
	nvme_tcp_connection_end(from_stream(stream), NVME_TCP_CLOSE_LINGER);
}

static void stream_closed(struct stream *stream)
{
	if (from_stream(stream)->tls)
		secure_channel_drop_answers(from_stream(stream));
	nvme_tcp_connection_schedule_work(from_stream(stream));
}

/* Only closing the connection frees the buffers of data that has begun to come. */
static void reclaim_buffers(struct buffer_user *user, bool may_use_heap, bool others_starve)
{
	struct nvme_tcp_connection *connection =
		container_of(user, struct nvme_tcp_connection, buffers.user);
	uint64_t stalled_for = user->worker->loop.now - connection->progressed_at;

	if (stalled_for < STALL_BEFORE_RECLAIM)
		return;
	nvme_tcp_r2t_revoke_buffers(connection);
	if (may_use_heap && user->held) {
		if (connection->tls)
			secure_channel_flush(connection);
		send_queue_move_to_heap(&connection->stream.sends);
	}
	/* While the target has its commands, the host may only be waiting for those. */
	if (!others_starve ||
	    (!user->held && !zero_copy_is_pending(&connection->stream.zero_copy)) ||
	    user->worker->buffers.pauses.heard_until <
		    connection->progressed_at + STALL_BEFORE_EVICTION ||
	    nvme_tcp_connection_awaits_target(connection))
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
	nvme_tcp_connection_schedule_work(from_queue(queue));
}

static void queue_disconnect(struct target_queue *queue)
{
	from_queue(queue)->events->disconnect(from_queue(queue));
}

static void queue_became_movable(struct target_queue *queue)
{
	if (from_queue(queue)->move_is_pending)
		nvme_tcp_connection_schedule_work(from_queue(queue));
}

int nvme_tcp_connection_init(struct nvme_tcp_connection *connection, struct target *target, int fd,
			     const struct target_address *listen_address,
			     const struct endpoints *endpoints)
{
	static const struct stream_events stream_events = {stream_sent, stream_ended,
							   stream_closed};
	static const struct target_transport_ops transport_ops = {
		nvme_tcp_request_complete, queue_drained, queue_disconnect, queue_became_movable,
		nvme_tcp_request_repeat};
	struct target_address peer;

	address_from_socket(&peer, &endpoints->peer);
	/* The same IP address in another VRF is another machine. */
	address_set_device(&peer, address_device(listen_address));
	address_format(&peer, connection->peer);
	connection->stream.events = &stream_events;
	nvme_tcp_receive_init(connection);
	if (nvme_tcp_requests_init(connection) < 0) {
		nvme_tcp_requests_destroy(connection);
		return -ENOMEM;
	}
	stream_init(&connection->stream, connection->control, fd, endpoints,
		    "it is still connecting");
	loop_task_init(&connection->work, do_work);
	nvme_tcp_move_init(connection);
	connection->buffers.user.reclaim = reclaim_buffers;
	connection->buffers.report_in_progress = nvme_tcp_observe_in_progress;
	connection->queue.ops = &transport_ops;
	connection->queue.limits = &connection->options->limits;
	connection->queue.sends_zeros = true;
	connection->queue.listen_address = *listen_address;
	address_from_socket(&connection->queue.local_address, &endpoints->local);
	address_set_device(&connection->queue.local_address, address_device(listen_address));
	connection->queue.peer_address = peer;
	target_queue_init(&connection->queue, target);
	return 0;
}

int nvme_tcp_connection_open(struct nvme_tcp_connection *connection, struct target *target, int fd,
			     const struct target_address *listen_address,
			     const struct endpoints *endpoints)
{
	struct endpoints routed = *endpoints;

	routed.options =
		route_options_adopt(fd, endpoints->peer.any.sa_family, connection->options->dscp,
				    connection->options->socket_priority);

	int result = nvme_tcp_connection_init(connection, target, fd, listen_address, &routed);

	if (result < 0)
		return result;
	result = stream_open(&connection->stream);
	if (result < 0)
		nvme_tcp_requests_destroy(connection);
	else
		buffer_user_join(&connection->buffers.user, connection->control);
	return result;
}

void nvme_tcp_connection_destroy(struct nvme_tcp_connection *connection)
{
	target_queue_release(&connection->queue);
	if (connection->tls)
		secure_channel_destroy(connection);
	nvme_tcp_requests_destroy(connection);
}
