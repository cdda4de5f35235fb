/* SPDX-License-Identifier: BSD-3-Clause */
/* Validates segments (RFC 9293, RFC 5961 and PAWS), and passes them to the sender and receiver. */
#include "daemon/net/engine/engine.h"

#include "daemon/net/engine/timestamp.h"

#include <netinet/tcp.h>

#define CHALLENGE_INTERVAL (50 * MILLISECOND)
/* Less than it takes the fastest clock in use, Linux's of one microsecond, to change sign. */
#define PEER_TIMESTAMP_LIFETIME (1800 * SECOND)

/* Sends a challenge ACK, at a bounded rate. One that is too soon is delayed, not dropped. */
static void challenge(struct tcp_engine *engine, uint64_t now)
{
	/* If `challenged_at` is in the future, an ACK is already scheduled. */
	if (engine->challenged_at <= now) {
		uint64_t allowed_at = engine->challenged_at + CHALLENGE_INTERVAL;

		engine->challenged_at = engine->challenged_at ? MAX(now, allowed_at) : now;
	}
	engine->receiver.ack_at = MIN(engine->receiver.ack_at, engine->challenged_at);
}

static void take_reset(struct tcp_engine *engine, uint32_t seq, uint64_t now)
{
	const struct tcp_receiver *receiver = &engine->receiver;

	if (tcp_engine_state(engine) == TCP_STATE_CLOSED)
		return;
	if (seq == receiver->next)
		engine->ending = TCP_STATE_RESET;
	else if (seq_within(seq, receiver->last_ack, receiver->window_end))
		challenge(engine, now);
}

static bool is_stale(const struct tcp_engine *engine, const struct segment_header *header,
		     uint64_t now)
{
	return header->has_timestamp && now < engine->peer_timestamp_end &&
	       seq_before(header->timestamp, engine->peer_timestamp);
}

/*
 * Both edges are included, so that ACKs get through a zero window. The left edge is the last ACK
 * that was sent, and a keep-alive or window probe lies just before it.
 */
static bool is_in_window(const struct tcp_receiver *receiver, uint32_t start, uint32_t end)
{
	return seq_within(end, receiver->last_ack, receiver->window_end + (end - start));
}

static bool is_plausible_ack(const struct tcp_sender *sender, uint32_t ack)
{
	return seq_within(ack, sender->unacknowledged - sender->max_window, sender->next);
}

static bool accept_segment(struct tcp_engine *engine, const struct segment *segment, uint64_t now)
{
	const struct segment_header *header = &segment->header;
	uint32_t end = header->seq + segment->payload_length + !!(header->flags & TH_FIN);

	if (unlikely((header->flags & (TH_RST | TH_SYN | TH_ACK)) != TH_ACK)) {
		if (header->flags & TH_RST)
			take_reset(engine, header->seq, now);
		else if (header->flags & TH_SYN)
			challenge(engine, now);
		return false;
	}
	if (unlikely(is_stale(engine, header, now) ||
		     !is_in_window(&engine->receiver, header->seq, end))) {
		/* Only an empty segment can be a reply to our ACK, and so start an ACK loop. */
		if (end == header->seq)
			challenge(engine, now);
		else
			receiver_refuse(&engine->receiver, header->seq, end);
		return false;
	}
	if (unlikely(!is_plausible_ack(&engine->sender, header->ack))) {
		challenge(engine, now);
		return false;
	}
	return true;
}

/* Notes the timestamp to echo, and returns the latest time that the peer's echo can stand for. */
static uint64_t take_timestamps(struct tcp_engine *engine, const struct segment_header *header,
				uint64_t now)
{
	if (!engine->has_timestamps || !header->has_timestamp)
		return NEVER;
	if (!seq_after(header->seq, engine->receiver.last_ack) || !engine->peer_timestamp_end) {
		engine->peer_timestamp = header->timestamp;
		engine->peer_timestamp_end = now + PEER_TIMESTAMP_LIFETIME;
	}
	return timestamp_latest_time(engine->timestamp_offset, header->timestamp_echo, now);
}

bool tcp_engine_input(struct tcp_engine *engine, const struct segment *segment,
		      struct stream_reader *reader, uint64_t now)
{
	const struct segment_header *header = &segment->header;
	struct tcp_receiver *receiver = &engine->receiver;

	if (unlikely(engine->ending != TCP_STATE_OPEN))
		return true;
	counter_add(&engine->counters->segments_in, 1);

	bool fits_sink = receiver_fits_sink(receiver, segment, reader);

	if (unlikely(!segment_verify(segment, fits_sink ? reader->sink : NULL))) {
		counter_add(&engine->counters->bad_checksums, 1);
		return false;
	}

	/* A keep-alive or a window probe may carry one old byte. */
	bool is_useful = segment->payload_length <= 1 ||
			 seq_after(header->seq + segment->payload_length, receiver->next);

	if (!accept_segment(engine, segment, now))
		return is_useful;
	if (unlikely(engine->sender.has_ecn))
		ecn_take(engine, segment);
	recovery_take_ack(&engine->sender, segment, take_timestamps(engine, header, now), now);
	if (!segment->payload_length && !(header->flags & TH_FIN))
		return true;
	if (unlikely(seq_after(header->seq, receiver->next)))
		counter_add(&engine->counters->out_of_order, 1);
	receiver_take(receiver, segment, fits_sink, reader, now);
	return is_useful;
}
