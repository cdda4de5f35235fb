/* SPDX-License-Identifier: BSD-3-Clause */
/* How far a stream's output has got. */
#pragma once

#include "daemon/net/stream/stream.h"

/* Positions are those of send_queue_end(). */
struct stream_backlog {
	uint64_t sent, acknowledged;
	uint64_t retransmits;
};

/* For an open or closing stream. On a socket it takes up to three system calls. */
struct stream_backlog stream_read_backlog(const struct stream *stream);
