/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A tap is shown every segment of a lifted stream, on its worker: those that arrive before the
 * engine takes them, and those that the engine gives to a transmitter of any kind.
 */
#pragma once

#include "daemon/net/engine/engine.h"

struct outbound_flow;
struct stream;

/* Consecutive bytes of one direction of a stream, wherever they lie. */
struct stream_span {
	uint32_t seq, length;
	void (*copy)(const struct stream_span *span, uint32_t offset, void *to, uint32_t length);
	struct stream *stream;
};

struct tapped_segment {
	struct stream_span payload;
	bool is_first; /* that this tap sees of the stream, or the first since a lift */

	/* Ethernet, IP and TCP. One that is sent has no checksum yet, and may be a super-frame. */
	const uint8_t *link_header, *ip_header;
	uint32_t link_header_length, headers_length;

	const struct segment *received; /* not verified; NULL if it is being sent */
	uint32_t queue_offset;		/* of one that is being sent */
};

struct stream_tap {
	void (*observe)(struct stream_tap *tap, const struct tapped_segment *segment);
	uint64_t serial; /* not 0, and never used again */
};

/* For `observe`: the bytes that have arrived in order, and that the reader has yet to take. */
struct stream_span stream_waiting_input(struct stream *stream);

/* For `observe`: the sequence number of the next byte to be added to the send queue. */
uint32_t stream_output_end(const struct stream *stream);

/* For engine_stream.c. Both do nothing if the tap has just been taken away. */
void stream_tap_input(struct stream *stream, const struct segment *segment);
void stream_tap_output(struct outbound_flow *flow, const struct tcp_output *output);
