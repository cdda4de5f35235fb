/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/tcp/pdu_cursor.h"

/* Negative if it lies before the span. */
static int64_t offset_in(const struct stream_span *span, uint32_t seq)
{
	return (int32_t)(seq - span->seq);
}

static void check_common_header(struct pdu_cursor *cursor)
{
	struct pdu_fault ignored;

	cursor->header_size =
		pdu_header_size(&cursor->common, &cursor->format, cursor->sender, &ignored);
	cursor->is_lost = !cursor->header_size || cursor->common.length < cursor->header_size ||
			  cursor->common.length > INT32_MAX;
}

/* Returns false if the span lacks the next byte, or the header is malformed. */
static bool collect_common_header(struct pdu_cursor *cursor, const struct stream_span *span)
{
	int64_t offset = offset_in(span, cursor->start + cursor->collected);

	if (offset < 0 || offset >= span->length)
		return false;

	uint32_t length =
		MIN(sizeof(cursor->common) - cursor->collected, span->length - (uint32_t)offset);

	span->copy(span, offset, (uint8_t *)&cursor->common + cursor->collected, length);
	cursor->collected += length;
	if (cursor->collected == sizeof(cursor->common))
		check_common_header(cursor);
	return !cursor->is_lost;
}

bool pdu_cursor_next(struct pdu_cursor *cursor, const struct stream_span *span, uint32_t from,
		     struct header_part *part)
{
	while (!cursor->is_lost && (cursor->header_size || collect_common_header(cursor, span))) {
		int64_t start = offset_in(span, cursor->start);
		int64_t end = start + (cursor->header_size ?: cursor->collected);
		int64_t first = MAX(start, from), last = MIN(end, span->length);
		bool has_ended = cursor->header_size && end <= span->length;

		if (has_ended) {
			cursor->start += cursor->common.length;
			cursor->collected = cursor->header_size = 0;
		}
		if (first < last) {
			*part = (struct header_part){
				.offset = first,
				.length = last - first,
				.has_start = first == start,
				.has_end = has_ended,
				.common = cursor->common,
				.pdu_end = has_ended ? cursor->start : span->seq + span->length,
			};
			return true;
		}
		if (!has_ended)
			break;
	}
	return false;
}

void pdu_cursor_start_output(struct pdu_cursor *cursor, struct nvme_tcp_connection *connection)
{
	*cursor = (struct pdu_cursor){.sender = PDU_FROM_CONTROLLER,
				      .format = connection->format,
				      .is_lost = connection->tls,
				      .start = stream_output_end(&connection->stream)};
}

/* How many bytes of the current PDU are yet to be taken, once its header has been. */
static uint32_t body_left(const struct pdu_receiver *receiver)
{
	const struct pdu_layout *layout = &receiver->layout;
	uint32_t part_left = receiver->expected - receiver->collected;

	switch (receiver->state) {
	case RECEIVE_BLOCKED:
		return layout->padding + layout->data + layout->data_digest;
	case RECEIVE_PADDING:
		return part_left + layout->data + layout->data_digest;
	case RECEIVE_DATA:
		return part_left + layout->data_digest;
	default:
		return part_left;
	}
}

void pdu_cursor_start_input(struct pdu_cursor *cursor, struct nvme_tcp_connection *connection)
{
	const struct pdu_receiver *receiver = &connection->receiver;
	const struct stream_span waiting = stream_waiting_input(&connection->stream);
	struct header_part part = {0};

	*cursor = (struct pdu_cursor){.sender = PDU_FROM_HOST, .format = connection->format};
	if (receiver->state == RECEIVE_ENDED || connection->tls) {
		cursor->is_lost = true;
	} else if (receiver->state != RECEIVE_HEADER) {
		cursor->start = waiting.seq + body_left(receiver);
	} else {
		cursor->start = waiting.seq - receiver->collected;
		cursor->collected = MIN(receiver->collected, sizeof(cursor->common));
		cursor->common = receiver->header.common;
		if (cursor->collected == sizeof(cursor->common))
			check_common_header(cursor);
	}
	while (pdu_cursor_next(cursor, &waiting, part.offset + part.length, &part))
		;
}
