/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/capture/packets.h"

#include "daemon/net/engine/checksum.h"
#include "daemon/net/engine/sequence.h"
#include "daemon/steer/tcp_flow.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>

/* A part of a segment's payload that becomes one packet. PDU headers fill it up to `headers_end`.
 */
struct cut {
	uint32_t start, headers_end, end;
};

/* Returns the size of the IP header, which need not be aligned. */
static size_t set_ip_length(uint8_t *ip, uint32_t length)
{
	if (ip[0] >> 4 == 6) {
		uint16_t payload = htons(length - sizeof(struct ip6_hdr));

		memcpy(ip + offsetof(struct ip6_hdr, ip6_plen), &payload, sizeof(payload));
		return sizeof(struct ip6_hdr);
	}

	size_t size = (ip[0] & 0x0f) * sizeof(uint32_t);
	uint16_t total = htons(length), check = 0;
	struct checksum checksum = {0};

	memcpy(ip + offsetof(struct iphdr, tot_len), &total, sizeof(total));
	memcpy(ip + offsetof(struct iphdr, check), &check, sizeof(check));
	checksum_add(&checksum, ip, size);
	check = ~checksum_fold(checksum.sum);
	memcpy(ip + offsetof(struct iphdr, check), &check, sizeof(check));
	return size;
}

/* Returns the end of the headers. */
static uint8_t *write_headers(uint8_t *to, const struct tapped_segment *segment,
			      const struct cut *cut)
{
	uint8_t *ip = mempcpy(to, segment->link_header, segment->link_header_length);
	struct tcphdr tcp;

	memcpy(ip, segment->ip_header, segment->headers_length);
	to = ip + set_ip_length(ip, segment->headers_length + cut->end - cut->start);
	memcpy(&tcp, to, sizeof(tcp));
	tcp.th_seq = htonl(segment->payload.seq + cut->start);
	tcp.th_sum = 0; /* it would tell something of the data that is left out */
	if (cut->end < segment->payload.length)
		tcp.th_flags &= ~(TH_FIN | TH_PUSH);
	memcpy(to, &tcp, sizeof(tcp));
	return ip + segment->headers_length;
}

static void record(const struct packet_recorder *recorder, struct tapped_direction *direction,
		   const struct tapped_segment *segment, const struct cut *cut)
{
	const struct stream_span *payload = &segment->payload;
	uint32_t headers = segment->link_header_length + segment->headers_length;
	uint32_t length = cut->end - cut->start, copied = cut->headers_end - cut->start;
	unsigned worker = payload->stream->worker->index;

	if (recorder->keeps_data && direction->has_shown_header)
		copied = length;

	bool is_padded =
		direction->is_padding && payload->seq + cut->headers_end - direction->data_start <
						 direction->pdu_end - direction->data_start;
	uint32_t stored = is_padded ? length : copied;
	struct captured_packet *packet = feed_reserve(
		recorder->feed, worker, offsetof(struct captured_packet, bytes) + headers + stored);

	if (!packet) {
		direction->has_shown_header = direction->is_padding = false;
		return;
	}
	packet->dropped_before = feed_dropped_by(recorder->feed, worker);
	packet->original_length = headers + length;
	packet->is_inbound = segment->received;

	uint8_t *bytes = write_headers(packet->bytes, segment, cut);

	payload->copy(payload, cut->start, bytes, copied);
	memset(bytes + copied, 0, stored - copied);
	feed_commit(recorder->feed, worker);
	direction->packets++;
}

/*
 * Wireshark 4.0 files C2HData under its command's identifier, but for identifier 0 under the
 * packet's number, and crashes where the two meet. Hosts that use 0 count up to their queue's size.
 */
static bool may_crash_wireshark(const struct tapped_direction *direction,
				const struct tapped_segment *segment,
				const struct header_part *part)
{
	const struct nvme_tcp_connection *connection =
		container_of(segment->payload.stream, struct nvme_tcp_connection, stream);
	struct pdu_transfer header = {0};

	if (direction->packets > connection->request_count || !part->has_start)
		return false;
	segment->payload.copy(&segment->payload, part->offset, &header,
			      MIN(part->length, sizeof(header)));
	return part->common.type == PDU_C2H_DATA && header.cid == 0;
}

/* Leaves out the header's reserved field, at which Wireshark then stops. */
static void record_short_header(const struct packet_recorder *recorder,
				struct tapped_direction *direction,
				const struct tapped_segment *segment,
				const struct header_part *part, struct cut *cut)
{
	cut->end = cut->headers_end;
	cut->headers_end =
		part->offset + MIN(part->length - 1, offsetof(struct pdu_transfer, reserved));
	direction->has_shown_header = direction->is_padding = false;
	record(recorder, direction, segment, cut);
	direction->has_shown_header = part->has_end;
	cut->start = cut->headers_end = cut->end;
}

static bool needs_padding(const struct header_part *part, const struct stream_span *payload)
{
	if (!part->has_start || !part->has_end)
		return true;
	/* Wireshark reads both digests before a command, whose data is short. */
	return part->common.type == PDU_COMMAND && (part->common.flags & PDU_FLAG_DATA_DIGEST ||
						    part->offset + part->length == payload->length);
}

/* Whether a segment ends between a header and data that the capture will not have. */
static bool ends_before_data(const struct tapped_direction *direction,
			     const struct tapped_segment *segment, const struct cut *cut)
{
	return cut->start < cut->end && cut->headers_end == cut->end && !direction->is_padding &&
	       direction->pdu_end != segment->payload.seq + cut->end;
}

static void record_by_pdus(const struct packet_recorder *recorder,
			   struct tapped_direction *direction, const struct tapped_segment *segment)
{
	struct cut cut = {0};
	struct header_part part = {0};

	while (pdu_cursor_next(&direction->cursor, &segment->payload, part.offset + part.length,
			       &part)) {
		/* Wireshark would take the rest of a header, without its start, for a new one. */
		if (!part.has_start && !direction->is_padding)
			continue;
		if (part.offset > cut.headers_end || (part.offset && direction->is_padding)) {
			cut.end = part.offset;
			record(recorder, direction, segment, &cut);
			cut.start = part.offset;
		}
		cut.headers_end = part.offset + part.length;
		direction->has_shown_header = true;
		direction->is_padding = needs_padding(&part, &segment->payload);
		direction->data_start = segment->payload.seq + cut.headers_end;
		direction->pdu_end = part.pdu_end;
		if (may_crash_wireshark(direction, segment, &part))
			record_short_header(recorder, direction, segment, &part, &cut);
	}
	cut.end = segment->payload.length;
	if (!recorder->keeps_data && ends_before_data(direction, segment, &cut))
		cut.headers_end--; /* so that the packet is not whole */
	if (cut.start < cut.end || !cut.end)
		record(recorder, direction, segment, &cut);
}

/* Damage could make data pass for a header. Most segments of a long write need no such check. */
static bool may_mislead(const struct pdu_cursor *cursor, const struct tapped_segment *segment)
{
	return segment->received &&
	       (cursor->header_size ||
		seq_after(segment->payload.seq + segment->payload.length, cursor->start)) &&
	       !segment_verify(segment->received, NULL);
}

/* Whether the engine has had, out of order, the header that the cursor waits for. */
static bool is_left_behind(const struct pdu_cursor *cursor, struct stream *stream)
{
	const struct stream_span waiting = stream_waiting_input(stream);

	return cursor->is_lost ||
	       seq_before(pdu_cursor_needs(cursor), waiting.seq + waiting.length);
}

static void observe(struct stream_tap *tap, const struct tapped_segment *segment)
{
	const struct packet_recorder *recorder = container_of(tap, struct packet_recorder, tap);
	struct tcp_flow *flow =
		container_of(segment->payload.stream, struct tcp_flow, connection.stream);
	struct tapped_direction *input = &flow->tapped_input, *output = &flow->tapped_output;
	struct tapped_direction *direction = segment->received ? input : output;

	if (segment->is_first) {
		*input = *output = (struct tapped_direction){.cursor.is_lost = true};
		pdu_cursor_start_output(&output->cursor, &flow->connection);
	}
	if (segment->received && is_left_behind(&input->cursor, &flow->connection.stream)) {
		pdu_cursor_start_input(&input->cursor, &flow->connection);
		input->is_padding = false;
	}
	if (may_mislead(&direction->cursor, segment))
		record(recorder, direction, segment, &(struct cut){.end = segment->payload.length});
	else
		record_by_pdus(recorder, direction, segment);
}

void packet_recorder_init(struct packet_recorder *recorder, struct feed *feed, bool keeps_data)
{
	static uint64_t last_serial;

	*recorder = (struct packet_recorder){{observe, ++last_serial}, feed, keeps_data};
}
