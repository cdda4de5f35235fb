/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * In-order bytes go from the frame straight to the reader. The buffer takes only out-of-order bytes
 * and those that the reader refuses, each at the offset that its sequence number gives. The window
 * never offers more than the buffer can hold, so acknowledged or SACKed bytes are never dropped.
 *
 * The window starts small, and grows as fast as a sender's slow start. So hosts that reconnect and
 * resend their queues to a hung device are not promised gigabytes that nobody will read.
 */
#include "daemon/net/engine/receiver.h"

#include "daemon/net/engine/sequence.h"
#include "nvme/support/clock.h"

#include <netinet/tcp.h>
#include <string.h>

/* Longer than a drive takes to answer; even if served late, shorter than Linux's tail probe. */
#define ACK_DELAY (500 * MICROSECOND)
#define MAX_DUPLICATE_ACKS_OWED 8
/* This fraction of the buffer is not advertised: see advertise_window(). */
#define ROUNDING_RESERVE_DIVISOR 8

void receiver_set_limits(struct tcp_receiver *receiver, uint32_t window_clamp, bool quickack)
{
	uint32_t size = MIN(receiver->buffer_size, RECEIVER_FULL_BUFFER);
	/* Any less would be advertised as no window at all. */
	uint32_t least = 2 * MAX(receiver->segment_size, 1U << receiver->scale);

	receiver->max_window =
		MIN(size - size / ROUNDING_RESERVE_DIVISOR, MAX(window_clamp ?: UINT32_MAX, least));
	receiver->ack_delay = quickack ? 0 : ACK_DELAY;
}

static void ack_at_once(struct tcp_receiver *receiver)
{
	receiver->ack_at = 0;
}

/* The sequence number of the next byte for the reader. */
static uint32_t read_next(const struct tcp_receiver *receiver)
{
	return receiver->next - receiver->has_fin - receiver->held;
}

static uint32_t buffer_offset(const struct tcp_receiver *receiver, uint32_t seq)
{
	return (seq - receiver->buffer_origin) & (receiver->buffer_size - 1);
}

/* An empty buffer starts over, so that its later pages stay untouched. */
static void rewind_buffer(struct tcp_receiver *receiver)
{
	if (!receiver->held && !receiver->ooo_count)
		receiver->buffer_origin = receiver->next;
}

static void store(struct tcp_receiver *receiver, const struct segment *segment, uint32_t start,
		  uint32_t end)
{
	struct payload_cursor cursor =
		segment_payload(segment, start - segment->header.seq, end - start);
	const uint8_t *bytes;

	receiver->has_touched_buffer = true;
	for (uint32_t length; (length = payload_next(&cursor, &bytes)); start += length) {
		uint32_t offset = buffer_offset(receiver, start);
		uint32_t before_wrap = MIN(length, receiver->buffer_size - offset);

		memcpy(receiver->buffer + offset, bytes, before_wrap);
		memcpy(receiver->buffer, bytes + before_wrap, length - before_wrap);
	}
}

static void deliver_held(struct tcp_receiver *receiver, struct stream_reader *reader)
{
	while (receiver->held && !receiver->is_paused) {
		uint32_t offset = buffer_offset(receiver, read_next(receiver));
		uint32_t length = MIN(receiver->held, receiver->buffer_size - offset);
		size_t taken = reader->take(reader, receiver->buffer + offset, length);

		receiver->held -= taken;
		receiver->is_paused = taken < length;
	}
}

/* Passes on the segment's bytes from RCV.NXT to `end`, and holds what the reader refuses. */
static void deliver(struct tcp_receiver *receiver, const struct segment *segment, uint32_t end,
		    struct stream_reader *reader)
{
	struct payload_cursor cursor = segment_payload(
		segment, receiver->next - segment->header.seq, end - receiver->next);
	const uint8_t *bytes;
	uint32_t length;

	while (!receiver->is_paused && (length = payload_next(&cursor, &bytes))) {
		size_t taken = reader->take(reader, bytes, length);

		receiver->next += taken;
		receiver->is_paused = taken < length;
	}
	if (likely(receiver->next == end) || reader->drops_refused)
		return;
	rewind_buffer(receiver);
	store(receiver, segment, receiver->next, end);
	receiver->held += end - receiver->next;
	receiver->next = end;
}

static void note_duplicate(struct tcp_receiver *receiver, uint32_t start, uint32_t end)
{
	struct sack_block *duplicate = &receiver->duplicate;

	if (!receiver->has_sack || !seq_before(start, end))
		return;
	if (duplicate->start == duplicate->end || duplicate->end != start)
		duplicate->start = start;
	duplicate->end = end;
	receiver->owes_sack = true;
}

static void remove_ooo_range(struct tcp_receiver *receiver, unsigned index)
{
	struct ooo_range *range = &receiver->ooo_ranges[index];

	memmove(range, range + 1, (--receiver->ooo_count - index) * sizeof(*range));
}

/* Returns false if there is no room for one more. */
static bool add_ooo_range(struct tcp_receiver *receiver, uint32_t start, uint32_t end)
{
	struct ooo_range merged = {start, end, .is_unreported = true},
			 *ranges = receiver->ooo_ranges;

	for (unsigned i = receiver->ooo_count; i--;) {
		if (seq_after(ranges[i].start, end) || seq_before(ranges[i].end, start))
			continue;
		note_duplicate(receiver, seq_max(start, ranges[i].start),
			       seq_min(end, ranges[i].end));
		merged.start = seq_min(merged.start, ranges[i].start);
		merged.end = seq_max(merged.end, ranges[i].end);
		remove_ooo_range(receiver, i);
	}
	if (receiver->ooo_count == RECEIVER_MAX_OOO_RANGES)
		return false;
	memmove(ranges + 1, ranges, receiver->ooo_count++ * sizeof(*ranges));
	ranges[0] = merged;
	return true;
}

/* Moves RCV.NXT over the out-of-order ranges that it has reached. */
static void join_ooo_ranges(struct tcp_receiver *receiver)
{
	uint32_t reached = receiver->next, end = reached;

	for (unsigned i = receiver->ooo_count; i--;) {
		if (seq_after(receiver->ooo_ranges[i].start, reached))
			continue;
		end = seq_max(end, receiver->ooo_ranges[i].end);
		remove_ooo_range(receiver, i);
	}
	if (receiver->knows_fin)
		end = seq_min(end, receiver->fin_seq);
	receiver->held += end - reached;
	receiver->next = end;
}

static void take_out_of_order(struct tcp_receiver *receiver, const struct segment *segment,
			      uint32_t end, bool has_fin)
{
	uint32_t start = segment->header.seq;

	rewind_buffer(receiver);
	if (add_ooo_range(receiver, start, end + has_fin))
		store(receiver, segment, start, end);
	if (receiver->has_sack) {
		receiver->owes_sack = true;
		return;
	}

	uint32_t owed =
		receiver->duplicate_acks_owed + howmany(end - start, receiver->segment_size);

	receiver->duplicate_acks_owed = MIN(owed, MAX_DUPLICATE_ACKS_OWED);
}

/* Accepts the first FIN that does not contradict bytes already taken in order. */
static void learn_fin(struct tcp_receiver *receiver, uint32_t seq)
{
	if (receiver->knows_fin || !seq_within(seq, receiver->next, receiver->window_end))
		return;
	receiver->knows_fin = true;
	receiver->fin_seq = seq;
	for (unsigned i = receiver->ooo_count; i--;) {
		if (seq_after(receiver->ooo_ranges[i].end, seq))
			remove_ooo_range(receiver, i);
	}
}

static void reach_fin(struct tcp_receiver *receiver)
{
	if (!receiver->knows_fin || receiver->next != receiver->fin_seq)
		return;
	receiver->has_fin = true;
	receiver->next++;
	receiver->window_end = seq_max(receiver->window_end, receiver->next);
}

/* Takes a segment that is out of order, overlaps, exceeds the window, fills a hole or has a FIN. */
static void take_slow_path(struct tcp_receiver *receiver, const struct segment *segment,
			   bool is_in_sink, struct stream_reader *reader)
{
	uint32_t start = segment->header.seq, end = start + segment->payload_length;
	bool has_fin = segment->header.flags & TH_FIN;

	ack_at_once(receiver);
	note_duplicate(receiver, start, seq_min(end + has_fin, receiver->next));
	if (has_fin)
		learn_fin(receiver, end);
	has_fin = has_fin && receiver->knows_fin && receiver->fin_seq == end;
	end = seq_min(end, receiver->knows_fin ? receiver->fin_seq : receiver->window_end);

	if (seq_after(start, receiver->next)) {
		if (seq_before(start, end + has_fin))
			take_out_of_order(receiver, segment, end, has_fin);
		return;
	}
	if (is_in_sink) {
		receiver->next = end;
		reader->sink_filled(reader, segment->payload_length);
	} else if (seq_after(end, receiver->next)) {
		deliver(receiver, segment, end, reader);
	}
	if (!receiver->has_fin) {
		join_ooo_ranges(receiver);
		reach_fin(receiver);
	}
	if (!receiver->ooo_count)
		receiver->duplicate_acks_owed = 0;
	else if (receiver->has_sack)
		receiver->owes_sack = true;
	deliver_held(receiver, reader);
}

void receiver_take(struct tcp_receiver *receiver, const struct segment *segment, bool is_in_sink,
		   struct stream_reader *reader, uint64_t now)
{
	uint32_t length = segment->payload_length, room = receiver->window_end - receiver->next;

	if (unlikely(segment->header.seq != receiver->next || length > room ||
		     receiver->ooo_count || receiver->knows_fin ||
		     (segment->header.flags & TH_FIN))) {
		take_slow_path(receiver, segment, is_in_sink, reader);
		return;
	}
	if (is_in_sink) {
		receiver->next += length;
		reader->sink_filled(reader, length);
	} else {
		deliver(receiver, segment, receiver->next + length, reader);
	}

	/* Acknowledge every second segment, and at once if the peer is out of window. */
	if (receiver->next - receiver->last_ack >= 2 * receiver->segment_size ||
	    room - length < receiver->segment_size)
		ack_at_once(receiver);
	else
		receiver->ack_at = MIN(receiver->ack_at, now + receiver->ack_delay);
}

void receiver_refuse(struct tcp_receiver *receiver, uint32_t start, uint32_t end)
{
	if (!seq_after(end, receiver->next))
		note_duplicate(receiver, start, end);
	ack_at_once(receiver);
}

/* The window to offer, in units of the scale. It is 0 rather than less than a segment. */
static uint32_t desired_window(const struct tcp_receiver *receiver)
{
	uint32_t room =
		seq_distance(receiver->held, MIN(receiver->max_window, receiver->window_limit));

	return room < MIN(receiver->segment_size, receiver->buffer_size / 2)
		       ? 0
		       : MIN(room >> receiver->scale, UINT16_MAX);
}

void receiver_resume(struct tcp_receiver *receiver, struct stream_reader *reader)
{
	receiver->is_paused = false;
	deliver_held(receiver, reader);

	uint32_t promised = receiver->window_end - receiver->next;

	if (!receiver->has_fin && (desired_window(receiver) << receiver->scale) / 2 > promised)
		ack_at_once(receiver);
}

/*
 * The rest of the last advertised window is seldom a whole number of scaled units. Rounding it up
 * moves the edge a little each time, which the reserve covers. If that runs out, the window is
 * rounded down, but bytes up to the old edge are still accepted (RFC 7323, 2.4).
 */
static uint16_t advertise_window(struct tcp_receiver *receiver)
{
	uint32_t promised = receiver->window_end - receiver->next;
	uint32_t rounded = align_up(promised, 1U << receiver->scale);
	uint32_t kept = MIN(rounded, receiver->buffer_size - receiver->held) >> receiver->scale;
	uint32_t offered = desired_window(receiver);
	uint32_t units = MAX(offered, MIN(kept, UINT16_MAX));

	receiver->window_end = receiver->next + MAX(promised, units << receiver->scale);
	return units;
}

static void advance_last_ack(struct tcp_receiver *receiver, uint32_t ack)
{
	if (unlikely(receiver->window_limit < RECEIVER_FULL_BUFFER) && !receiver->is_paused)
		receiver->window_limit += ack - receiver->last_ack;
	receiver->last_ack = ack;
}

void receiver_acknowledge_part(struct tcp_receiver *receiver, uint32_t ack,
			       struct segment_header *header)
{
	advance_last_ack(receiver, ack);
	header->ack = ack;
	header->window = MIN((receiver->window_end - ack) >> receiver->scale, UINT16_MAX);
}

void receiver_acknowledge(struct tcp_receiver *receiver, struct segment_header *header)
{
	/* An ACK with a new number is no duplicate. */
	if (unlikely(receiver->duplicate_acks_owed) && receiver->last_ack == receiver->next)
		receiver->duplicate_acks_owed--;
	advance_last_ack(receiver, receiver->next);
	header->ack = receiver->next;
	header->window = advertise_window(receiver);
	receiver->ack_at = NEVER;
}

static bool is_reported(const struct segment_header *header, const struct ooo_range *range)
{
	for (unsigned i = 0; i < header->sack_count; i++) {
		if (header->sacks[i].start == range->start && header->sacks[i].end == range->end)
			return true;
	}
	return false;
}

static void report_ooo_range(struct segment_header *header, struct ooo_range *range)
{
	header->sacks[header->sack_count++] = (struct sack_block){range->start, range->end};
	range->is_unreported = false;
}

/* The D-SACK block goes first, and then the range that contains it, if any (RFC 2883). */
static void report_duplicate(struct tcp_receiver *receiver, struct segment_header *header)
{
	struct sack_block *duplicate = &receiver->duplicate;

	for (unsigned i = 0; i < receiver->ooo_count; i++) {
		struct ooo_range *range = &receiver->ooo_ranges[i];

		if (seq_within(duplicate->start, range->start, range->end - 1)) {
			header->sacks[header->sack_count++] = *duplicate;
			report_ooo_range(header, range);
			break;
		}
	}
	if (!header->sack_count && !seq_after(duplicate->end, receiver->next))
		header->sacks[header->sack_count++] = *duplicate;
	duplicate->start = duplicate->end;
}

void receiver_report_sacks(struct tcp_receiver *receiver, struct segment_header *header)
{
	unsigned limit = SEGMENT_MAX_SACK_BLOCKS - header->has_timestamp;
	struct ooo_range *ranges = receiver->ooo_ranges;

	if (!receiver->has_sack)
		return;
	if (receiver->duplicate.start != receiver->duplicate.end)
		report_duplicate(receiver, header);

	/* A batch of input may change more ranges than one ACK holds. Another then follows. */
	receiver->owes_sack = false;
	for (unsigned i = 0; i < receiver->ooo_count; i++) {
		if (ranges[i].is_unreported && header->sack_count < limit)
			report_ooo_range(header, &ranges[i]);
		receiver->owes_sack |= ranges[i].is_unreported;
	}
	for (unsigned i = 0; i < receiver->ooo_count && header->sack_count < limit; i++) {
		if (!is_reported(header, &ranges[i]))
			report_ooo_range(header, &ranges[i]);
	}
}
