/* SPDX-License-Identifier: BSD-3-Clause */
/* What a stream does on either path: pausing, closing and changing workers. */
#include "daemon/net/stream/stream_paths.h"
#include "daemon/net/xdp/late_frames.h"

#define HEALTH_PERIOD (100 * MILLISECOND)
#define QUIET_HEALTH_PERIOD (500 * MILLISECOND)

static void report_end(struct stream *stream, const char *cause)
{
	stream_send_soon(stream);
	if (stream->phase == STREAM_OPEN)
		stream->events->ended(stream, cause);
}

void stream_note_peer_closed(struct stream *stream)
{
	if (stream->peer_has_closed)
		return;
	stream->peer_has_closed = true;
	report_end(stream, NULL);
}

void stream_note_broken(struct stream *stream, const char *cause)
{
	if (stream->is_broken)
		return;
	stream->is_broken = true;
	report_end(stream, cause);
}

void stream_resume(struct stream *stream)
{
	stream->resume_wanted = true;
	stream_send_soon(stream);
}

static void set_counted_unread(struct stream *stream, size_t bytes)
{
	stream->worker->unread_input += bytes - stream->counted_unread;
	stream->counted_unread = bytes;
}

void stream_count_unread(struct stream *stream)
{
	set_counted_unread(stream, stream->unread.capacity +
					   (stream->lifted ? stream->lifted->touched : 0));
}

static void deliver_held_bytes(struct stream *stream)
{
	struct byte_queue *unread = &stream->unread;
	bool was_paused = stream->is_paused;

	stream->resume_wanted = false;
	if (byte_queue_length(unread))
		unread->start += stream->reader.take(&stream->reader, unread->bytes + unread->start,
						     byte_queue_length(unread));
	stream->is_paused = byte_queue_length(unread);
	if (stream->is_paused)
		return;
	byte_queue_free(unread);
	stream_count_unread(stream);
	if (!stream->lifted) {
		if (was_paused)
			socket_stream_read_on(stream);
		return;
	}
	tcp_engine_resume(&stream->lifted->engine, &stream->reader);
	if (stream->lifted->touched && stream->worker->unread_input >= MAX_UNREAD_INPUT / 2)
		engine_stream_trim(stream);
}

static void finish(struct stream *stream)
{
	if (stream->lifted) {
		engine_stream_abort(stream);
		engine_stream_destroy(stream);
		xdp_program_undivert(xdp_worker_program(stream->worker->xdp), &stream->key);
	} else {
		socket_stream_detach(stream);
		zero_copy_close(&stream->zero_copy, stream->worker, stream->socket.fd,
				stream->aborts);
	}
	if (stream->worker->xdp)
		late_frames_forget(stream->worker->xdp, &stream->key);
	send_queue_release(&stream->sends, stream->sends.length);
	byte_queue_free(&stream->unread);
	stream_count_unread(stream);
	loop_task_cancel(&stream->service);
	loop_timer_cancel(&stream->linger);
	loop_timer_cancel(&stream->health_timer);
	stream->phase = STREAM_CLOSED;
	stream->events->closed(stream);
}

static struct tcp_health publish_health(struct stream *stream)
{
	struct tcp_health health = stream->lifted ? tcp_engine_health(&stream->lifted->engine)
						  : socket_stream_health(stream);

	stream->rtt_us = health.smoothed_rtt_us;
	stream->retransmits = stream->saved_retransmits + health.retransmits;
	stream->congestion_window = health.congestion_window;
	stream->send_window = health.send_window;
	stream->receive_window = health.receive_window;
	return health;
}

/* The timer covers the end of the traffic, and a socket that retransmits without waking us. */
static void follow_health(struct stream *stream)
{
	struct loop *loop = &stream->worker->loop;

	publish_health(stream);
	stream->health_due = loop->now + HEALTH_PERIOD;
	loop_timer_set(loop, &stream->health_timer, loop->now + QUIET_HEALTH_PERIOD);
}

static void follow_quiet_health(struct loop_timer *timer)
{
	struct stream *stream = container_of(timer, struct stream, health_timer);
	struct loop *loop = &stream->worker->loop;

	if (publish_health(stream).has_unacknowledged)
		loop_timer_set(loop, timer, loop->now + QUIET_HEALTH_PERIOD);
}

void stream_save_retransmits(struct stream *stream)
{
	publish_health(stream);
	stream->saved_retransmits = stream->retransmits;
}

static void serve(struct loop_task *task)
{
	struct stream *stream = container_of(task, struct stream, service);

	if (unlikely(stream->resume_wanted) && !stream->is_broken)
		deliver_held_bytes(stream);
	if (unlikely(stream->before_sending))
		stream->before_sending(stream);

	bool is_finished = stream->is_broken || (stream->lifted ? engine_stream_serve(stream)
								: socket_stream_serve(stream));

	if (unlikely(stream->worker->loop.now >= stream->health_due))
		follow_health(stream);
	if (unlikely(is_finished) && stream->phase == STREAM_CLOSING)
		finish(stream);
}

void stream_send_now(struct stream *stream)
{
	if (!list_is_linked(&stream->service.in_loop))
		return;
	loop_task_cancel(&stream->service);
	serve(&stream->service);
}

static void end_lingering(struct loop_timer *timer)
{
	finish(container_of(timer, struct stream, linger));
}

void stream_init(struct stream *stream, struct worker *worker, int fd,
		 const struct endpoints *endpoints, const char *reason)
{
	stream->worker = worker;
	stream->socket.fd = fd;
	stream->endpoints = *endpoints;
	stream->socket_reason = reason;
	flow_key_from_endpoints(&stream->key, endpoints);
	loop_task_init(&stream->service, serve);
	loop_timer_init(&stream->linger, end_lingering);
	loop_timer_init(&stream->health_timer, follow_quiet_health);
	zero_copy_init(&stream->zero_copy);
}

int stream_open(struct stream *stream)
{
	socket_stream_configure(stream->socket.fd);
	return socket_stream_attach(stream);
}

void stream_close(struct stream *stream, uint64_t linger)
{
	struct loop *loop = &stream->worker->loop;

	if (stream->phase == STREAM_CLOSED)
		return;
	stream->phase = STREAM_CLOSING;
	stream->aborts |= !linger;
	loop_timer_set(loop, &stream->linger, MIN(stream->linger.deadline, loop->now + linger));
	stream_resume(stream);
}

void stream_leave(struct stream *stream, struct worker *successor)
{
	struct xdp_worker *xdp = stream->worker->xdp;

	loop_task_cancel(&stream->service);
	loop_timer_cancel(&stream->health_timer);
	stream->health_due = 0;
	set_counted_unread(stream, 0);
	if (stream->lifted)
		engine_stream_detach(stream);
	else
		socket_stream_detach(stream);
	/* A lifted flow's frames keep arriving here until the successor updates the BPF map. */
	if (xdp)
		late_frames_redirect(xdp, &stream->key, stream->endpoints.options.ifindex,
				     successor);
}

void stream_join(struct stream *stream, struct worker *worker)
{
	int result;

	/* This worker's cached time may be older than the last worker's, and must not go back. */
	worker->loop.now = clock_now();
	stream->worker = worker;
	stream_count_unread(stream);
	if (stream->lifted) {
		engine_stream_attach(stream);
		result = xdp_program_divert(xdp_worker_program(worker->xdp), &stream->key,
					    worker->index, worker->core);
	} else {
		result = socket_stream_attach(stream);
		/* It may have been handed back just now, with frames still on their way here. */
		if (worker->xdp)
			late_frames_redirect(worker->xdp, &stream->key,
					     stream->endpoints.options.ifindex, NULL);
	}
	stream_send_soon(stream);
	if (result < 0)
		stream_note_broken(stream, strerror(-result));
}
