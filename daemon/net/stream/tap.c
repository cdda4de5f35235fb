/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/stream/tap.h"

#include "daemon/net/stream/stream_paths.h"

#include <net/ethernet.h>
#include <string.h>

static void show(struct tapped_segment *segment)
{
	struct stream *stream = segment->payload.stream;
	struct stream_tap *tap = stream->tap;

	if (!tap)
		return;
	segment->is_first = stream->lifted->tap_serial != tap->serial;
	stream->lifted->tap_serial = tap->serial;
	tap->observe(tap, segment);
}

static void copy_received(const struct stream_span *span, uint32_t offset, void *to,
			  uint32_t length)
{
	struct payload_cursor cursor = segment_payload(
		container_of(span, struct tapped_segment, payload)->received, offset, length);
	const uint8_t *bytes;

	for (uint32_t part; (part = payload_next(&cursor, &bytes));)
		to = mempcpy(to, bytes, part);
}

void stream_tap_input(struct stream *stream, const struct segment *segment)
{
	const struct frame_template *template = &stream->lifted->outbound.template;
	uint8_t mirrored[FRAME_MAX_HEADER_SIZE];
	struct tapped_segment tapped = {
		.payload = {segment->header.seq, segment->payload_length, copy_received, stream},
		.link_header = segment->chunks[0].iov_base,
		.link_header_length = segment->payload_offset - segment->headers_length,
		.ip_header = segment->ip_header,
		.headers_length = segment->headers_length,
		.received = segment,
	};

	/* A frame that another worker has forwarded has lost its Ethernet header. */
	if (!tapped.link_header_length) {
		memcpy(mirrored, template->bytes, template->ip_offset);
		memcpy(mirrored, template->bytes + ETH_ALEN, ETH_ALEN);
		memcpy(mirrored + ETH_ALEN, template->bytes, ETH_ALEN);
		tapped.link_header = mirrored;
		tapped.link_header_length = template->ip_offset;
	}
	show(&tapped);
}

static void copy_sent(const struct stream_span *span, uint32_t offset, void *to, uint32_t length)
{
	size_t start = container_of(span, struct tapped_segment, payload)->queue_offset + offset;

	for (size_t done = 0; done < length;) {
		const struct iovec part =
			send_queue_peek(&span->stream->sends, start + done, length - done);

		to = mempcpy(to, part.iov_base, part.iov_len);
		done += part.iov_len;
	}
}

void stream_tap_output(struct outbound_flow *flow, const struct tcp_output *output)
{
	struct stream *stream = container_of(flow, struct lifted, outbound)->stream;
	uint8_t headers[FRAME_MAX_HEADER_SIZE];
	uint32_t ip_offset = flow->template.ip_offset;
	uint32_t size =
		frame_build_headers(&flow->template, &output->header, output->length, headers);

	show(&(struct tapped_segment){
		.payload = {output->header.seq, output->length, copy_sent, stream},
		.link_header = headers,
		.link_header_length = ip_offset,
		.ip_header = headers + ip_offset,
		.headers_length = size - ip_offset,
		.queue_offset = output->offset,
	});
}

/* What came from the socket at the lift is followed by what the engine holds in its ring. */
static void copy_waiting(const struct stream_span *span, uint32_t offset, void *to, uint32_t length)
{
	const struct byte_queue *unread = &span->stream->unread;
	const struct tcp_receiver *receiver = &span->stream->lifted->engine.receiver;
	uint8_t *next = to;

	for (uint32_t at = offset; at < offset + length; at++)
		*next++ = at < byte_queue_length(unread)
				  ? unread->bytes[unread->start + at]
				  : receiver->buffer[(span->seq + at - receiver->buffer_origin) &
						     (receiver->buffer_size - 1)];
}

struct stream_span stream_waiting_input(struct stream *stream)
{
	const struct tcp_receiver *receiver = &stream->lifted->engine.receiver;
	uint32_t length = byte_queue_length(&stream->unread) + receiver->held;

	return (struct stream_span){receiver->next - receiver->has_fin - length, length,
				    copy_waiting, stream};
}

uint32_t stream_output_end(const struct stream *stream)
{
	return stream->lifted->engine.sender.unacknowledged + stream->sends.length;
}
