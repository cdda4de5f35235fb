/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/stream/backlog.h"

#include "daemon/net/stream/stream_paths.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

static uint64_t queued_in_kernel(const struct stream *stream, unsigned long request)
{
	int bytes = 0;

	ioctl(stream->socket.fd, request, &bytes);
	return MIN((uint64_t)bytes, stream->sends.released);
}

struct stream_backlog stream_read_backlog(const struct stream *stream)
{
	uint64_t released = stream->sends.released;
	struct stream_backlog backlog = {released, released, stream->saved_retransmits};

	if (stream->lifted) {
		backlog.sent += stream->in_flight;
		backlog.retransmits += tcp_engine_health(&stream->lifted->engine).retransmits;
		return backlog;
	}
	backlog.acknowledged -= queued_in_kernel(stream, SIOCOUTQ);
	if (backlog.acknowledged != released)
		backlog.sent -= queued_in_kernel(stream, SIOCOUTQNSD);
	backlog.retransmits += socket_stream_health(stream).retransmits;
	return backlog;
}
