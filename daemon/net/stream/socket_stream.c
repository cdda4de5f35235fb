/* SPDX-License-Identifier: BSD-3-Clause */
/* A stream on a kernel socket. */
#include "daemon/net/socket_option.h"
#include "daemon/net/stream/stream_paths.h"

#include <errno.h>
#include <limits.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>

#define READ_BUDGET 8	  /* system calls for one socket in one pass */
#define READ_ON_BUDGET 24 /* the same after a pause, when each brings less */

/* Read beyond a large payload only enough for the next header, so that little is copied. */
#define READ_AHEAD (4 * KIB)

/* What the reader refuses of a peek is copied in vain. */
#define PEEK_SIZE (32 * KIB)

/* After a pause, the reader is likely to refuse again, and keeping input costs more than a peek. */
#define PEEK_TIME (10 * MILLISECOND)

/* A host that vanishes without Keep Alive is given up after two minutes. */
#define PROBE_AFTER_SECONDS 60
#define PROBE_EVERY_SECONDS 10
#define PROBE_COUNT 6

void socket_stream_configure(int fd)
{
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_AFTER_SECONDS);
	set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_EVERY_SECONDS);
	set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, PROBE_COUNT);
}

static struct tcp_info read_info(const struct stream *stream)
{
	struct tcp_info info = {0};
	socklen_t size = sizeof(info);

	getsockopt(stream->socket.fd, IPPROTO_TCP, TCP_INFO, &info, &size);
	return info;
}

/* tcpi_rcv_wnd came with Linux 6.2, so older headers lack it, and older kernels leave it alone. */
#define RECEIVE_WINDOW_INDEX (offsetof(struct tcp_info, tcpi_snd_wnd) / sizeof(uint32_t) + 1)

struct tcp_health socket_stream_health(const struct stream *stream)
{
	union {
		struct tcp_info info;
		uint32_t words[RECEIVE_WINDOW_INDEX + 1];
	} reply = {.words[RECEIVE_WINDOW_INDEX] = TCP_WINDOW_UNKNOWN};
	const struct tcp_info *info = &reply.info;
	socklen_t size = sizeof(reply.words);

	getsockopt(stream->socket.fd, IPPROTO_TCP, TCP_INFO, &reply, &size);
	return (struct tcp_health){
		.congestion_window =
			MIN((uint64_t)info->tcpi_snd_cwnd * info->tcpi_snd_mss, UINT32_MAX),
		.send_window = info->tcpi_snd_wnd,
		.receive_window = reply.words[RECEIVE_WINDOW_INDEX],
		.has_unacknowledged = info->tcpi_unacked || info->tcpi_notsent_bytes,
		.smoothed_rtt_us = info->tcpi_rtt,
		.consecutive_timeouts = info->tcpi_retransmits,
		.retransmits = info->tcpi_total_retrans,
	};
}

bool stream_socket_is_healthy(const struct stream *stream)
{
	const struct tcp_info info = read_info(stream);

	/* A restored socket has had no timeout yet, and handover.c acknowledged its first byte. */
	return !info.tcpi_retransmits && (!info.tcpi_unacked || info.tcpi_bytes_acked > 1);
}

bool socket_stream_has_passed_rules(struct stream *stream)
{
	const struct tcp_info info = read_info(stream);

	if (atomic_exchange(&stream->rules_changed, false)) {
		int outstanding = 0;

		ioctl(stream->socket.fd, SIOCOUTQ, &outstanding);
		stream->received_to_pass_rules = info.tcpi_bytes_received + 1;
		stream->acknowledged_to_pass_rules = info.tcpi_bytes_acked + outstanding + 1;
		stream->sample.is_wanted = true;
	}
	if (info.tcpi_bytes_received < stream->received_to_pass_rules ||
	    info.tcpi_bytes_acked < stream->acknowledged_to_pass_rules)
		return false;
	stream->received_to_pass_rules = stream->acknowledged_to_pass_rules = 0;
	/* The sample of that data may still be on the error queue. */
	while (!zero_copy_is_pending(&stream->zero_copy) &&
	       zero_copy_take_report(&stream->zero_copy, stream->worker, stream->socket.fd,
				     &stream->sample))
		continue;
	return true;
}

static void pause_reading(struct stream *stream)
{
	stream->is_paused = true;
	stream_send_soon(stream);
}

/* Gives bytes to the reader. What it refuses goes to `unread`, and the stream pauses. */
static void deliver(struct stream *stream, const uint8_t *bytes, size_t length)
{
	size_t taken = stream->reader.take(&stream->reader, bytes, length);

	if (likely(taken == length))
		return;
	pause_reading(stream);
	if (byte_queue_append(&stream->unread, bytes + taken, length - taken) < 0)
		stream_note_broken(stream, "out of memory");
	stream_count_unread(stream);
}

/* The same for bytes that are still in the socket, where what the reader refuses stays. */
static void deliver_peeked(struct stream *stream, uint8_t *bytes, size_t length)
{
	size_t taken = stream->reader.take(&stream->reader, bytes, length);

	if (taken &&
	    recv(stream->socket.fd, bytes, taken, MSG_DONTWAIT | MSG_TRUNC) != (ssize_t)taken)
		stream_note_broken(stream, "the connection was reset");
	if (taken < length)
		pause_reading(stream);
}

/* Returns whether the socket may hold more. */
static bool read_once(struct stream *stream)
{
	struct stream_reader *reader = &stream->reader;
	struct iovec vectors[] = {
		{reader->sink, reader->sink_room},
		{stream->worker->recv_buffer,
		 stream->expects_bulk ? READ_AHEAD : WORKER_RECV_BUFFER_SIZE},
	};
	size_t room = vectors[0].iov_len;
	int peek = 0;

	if (unlikely(!stream_may_keep_input(stream) ||
		     stream->worker->loop.now < stream->peeks_until)) {
		vectors[1].iov_len = room ? 0 : MIN(vectors[1].iov_len, PEEK_SIZE);
		peek = room ? 0 : MSG_PEEK;
	}

	struct msghdr message = {.msg_iov = vectors + !room, .msg_iovlen = 2 - !room};
	ssize_t received = recvmsg(stream->socket.fd, &message, MSG_DONTWAIT | peek);

	if (unlikely(received <= 0)) {
		if (received == 0)
			stream_note_peer_closed(stream);
		else if (errno != EAGAIN && errno != EINTR)
			stream_note_broken(stream, strerror(errno));
		return false;
	}

	size_t placed = MIN((size_t)received, room);

	if (placed)
		reader->sink_filled(reader, placed);
	if (unlikely(peek))
		deliver_peeked(stream, vectors[1].iov_base, received);
	else if ((size_t)received > placed)
		deliver(stream, vectors[1].iov_base, received - placed);
	return (size_t)received == room + vectors[1].iov_len;
}

/* Sends the answers at once, before other connections push them out of the cache. */
static void read_and_answer(struct stream *stream)
{
	for (unsigned reads = 0; reads < READ_BUDGET; reads++)
		if (!read_once(stream) || stream->is_paused)
			break;
	stream_send_now(stream);
}

void socket_stream_read_on(struct stream *stream)
{
	stream->peeks_until = stream->worker->loop.now + PEEK_TIME;
	for (unsigned reads = 0; reads < READ_ON_BUDGET; reads++)
		if (stream->peer_has_closed || !read_once(stream) || stream->is_paused)
			break;
}

static void socket_ready(struct loop_watch *watch, uint32_t events)
{
	struct stream *stream = container_of(watch, struct stream, socket);

	/* A real error, or another report, raises it again in the next pass. */
	if (events & EPOLLERR &&
	    zero_copy_take_report(&stream->zero_copy, stream->worker, watch->fd, &stream->sample)) {
		events &= ~EPOLLERR;
		stream->events->sent(stream);
	}
	if (events & EPOLLOUT) {
		stream->socket_is_full = false;
		stream_send_soon(stream);
	}
	if (likely(!stream->is_paused && !stream->peer_has_closed)) {
		if (events & ~EPOLLOUT)
			read_and_answer(stream);
	} else if (events & (EPOLLERR | EPOLLHUP)) {
		stream_note_broken(stream, "the connection was reset");
	} else if (events & EPOLLRDHUP) {
		stream_note_peer_closed(stream);
	}
}

static uint32_t wanted_events(const struct stream *stream)
{
	uint32_t events = stream->socket_is_full ? EPOLLOUT : 0;

	if (!stream->peer_has_closed)
		events |= stream->is_paused ? EPOLLRDHUP : EPOLLIN;
	return events;
}

int socket_stream_attach(struct stream *stream)
{
	stream->socket.ready = socket_ready;
	stream->socket_is_full = false;
	stream->socket_events = wanted_events(stream);
	return loop_watch(&stream->worker->loop, &stream->socket, stream->socket_events);
}

void socket_stream_detach(struct stream *stream)
{
	loop_unwatch(&stream->worker->loop, &stream->socket);
}

static ssize_t send_copy(struct stream *stream, size_t *offered)
{
	struct iovec vectors[IOV_MAX];
	struct msghdr message = {.msg_iov = vectors};
	union sample_request request;

	if (unlikely(stream->sample.is_wanted))
		sent_sample_request(&stream->sample, &message, &request);
	*offered = stream->sends.length;
	message.msg_iovlen = send_queue_gather(&stream->sends, 0, offered, vectors, IOV_MAX);
	return sendmsg(stream->socket.fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void write_once(struct stream *stream)
{
	size_t length = 0;
	ssize_t written = unlikely(stream->sample.is_wanted)
				  ? 0
				  : zero_copy_send(&stream->zero_copy, stream->worker,
						   stream->socket.fd, &stream->sends, &length);

	if (!written)
		written = send_copy(stream, &length);
	if (unlikely(written < 0) && errno != EAGAIN && errno != EINTR) {
		stream_note_broken(stream, strerror(errno));
		return;
	}
	stream->socket_is_full = written < (ssize_t)length;
	if (written <= 0)
		return;
	stream->sample.is_wanted = false;
	send_queue_release(&stream->sends, written);
	if (stream->sends.length && !stream->socket_is_full)
		stream_send_soon(stream);
	stream->events->sent(stream);
}

bool socket_stream_serve(struct stream *stream)
{
	if (stream->sends.length && !stream->socket_is_full)
		write_once(stream);
	if (unlikely(stream->socket_events != wanted_events(stream))) {
		stream->socket_events = wanted_events(stream);
		loop_rewatch(&stream->worker->loop, &stream->socket, stream->socket_events);
	}
	if (likely(stream->phase == STREAM_OPEN) || stream->sends.length)
		return false;
	/* Closing with unread input would send a reset, which could overtake the last data. */
	if (!stream->has_sent_fin)
		shutdown(stream->socket.fd, SHUT_WR);
	stream->has_sent_fin = true;
	return stream->peer_has_closed;
}
