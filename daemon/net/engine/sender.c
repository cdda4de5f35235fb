/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Sends lost bytes first, then new ones, within the peer's window and the congestion window. A flow
 * that has met congestion, or uses BBR, is also paced. Others skip that work.
 */
#include "daemon/net/engine/sender.h"

#include "nvme/support/clock.h"

/* The pace, in windows a round trip. It leaves the window room to grow. */
#define SLOW_START_GAIN 2.0
#define AVOIDANCE_GAIN 1.2

/* Rounds down, unless that would leave nothing. */
static uint32_t whole_segments(uint32_t length, uint32_t segment_size)
{
	return length > segment_size ? length - length % segment_size : length;
}

/* How much of `wanted` may go now. Any room in the congestion window is good for a segment. */
static uint32_t allowance(struct tcp_sender *sender, uint32_t wanted, uint32_t segment_size,
			  uint32_t max_length)
{
	uint32_t room = seq_distance(sender_pipe(sender), sender->congestion.window);

	if (wanted >= room) {
		sender->is_limited = true;
		sender->limited_until = sender->next;
	}
	if (room || sender->may_exceed_window)
		room = MAX(room, segment_size);
	room = MIN(room, max_length);
	if (wanted <= room)
		return wanted;
	return whole_segments(room, segment_size);
}

static bool resend_lost(struct tcp_sender *sender, uint32_t segment_size, uint32_t max_length,
			uint64_t now, struct transmission *transmission)
{
	struct recovery_undo *undo = &sender->undo;
	uint32_t start, end;

	scoreboard_first_lost(&sender->board, &start, &end);

	uint32_t wanted = seq_distance(start, seq_min(end, sender_limit(sender)));
	uint32_t length = wanted ? allowance(sender, wanted, segment_size, max_length) : 0;

	if (!length)
		return false;
	*transmission = (struct transmission){start, start + length, TRANSMISSION_RESENT};
	scoreboard_resend(&sender->board, start, start + length, now);
	if (!undo->has_resent) {
		undo->has_resent = undo->awaits_first_ack = true;
		undo->first_resent_at = now;
	}
	undo->not_dsacked += length;
	return true;
}

static bool send_new(struct tcp_sender *sender, uint32_t segment_size, uint32_t max_length,
		     uint64_t now, struct transmission *transmission)
{
	uint32_t start = sender->next, wanted = sender->queue_end - start;
	uint32_t room = seq_distance(start, sender_limit(sender));
	bool was_idle = sender->unacknowledged == start;

	/* Fill a window of less than a segment only if no ACK is coming to widen it. */
	if (unlikely(wanted > room))
		wanted = was_idle || room >= segment_size ? whole_segments(room, segment_size) : 0;
	if (!wanted) {
		if (sender->timeout_at == NEVER)
			recovery_arm_timeout(sender, now);
		return false;
	}

	uint32_t length = allowance(sender, wanted, segment_size, max_length);

	if (!length)
		return false;
	sender->next += length;
	*transmission = (struct transmission){start, sender->next, TRANSMISSION_NEW};
	scoreboard_send(&sender->board, start, sender->next, now);
	if (was_idle)
		recovery_arm_timeout(sender, now);
	return true;
}

/* With nothing else to send, a probe repeats the last segment in flight. */
static bool resend_tail(struct tcp_sender *sender, uint32_t max_length, uint64_t now,
			struct transmission *transmission)
{
	uint32_t limit = sender_limit(sender);
	const struct sent_range *range = scoreboard_last_in_flight(&sender->board, limit);

	if (!range)
		return false;

	uint32_t end = seq_min(range->end, limit), start = seq_max(range->start, end - max_length);

	*transmission = (struct transmission){start, end, TRANSMISSION_TAIL_PROBE};
	scoreboard_resend(&sender->board, start, end, now);
	if (sender->phase != RECOVERY_NONE) {
		sender->undo.not_dsacked += end - start;
	} else if (!sender->is_probe_pending) {
		sender->is_probe_pending = true;
		sender->probe_end = end;
		sender->probed_at = now;
		sender->undo.is_possible = false; /* its D-SACK would be miscounted */
	}
	return true;
}

/* In bytes a nanosecond. */
static double pacing_rate(const struct tcp_sender *sender)
{
	if (sender->congestion.control == CONGESTION_BBR)
		return sender->bbr.pacing_rate;

	uint32_t window = MAX(sender_settled_window(sender), sender_pipe(sender));
	double gain = window < sender->congestion.threshold ? SLOW_START_GAIN : AVOIDANCE_GAIN;
	/* A host that delays its ACKs inflates the smoothed time, which must not slow reads. */
	uint64_t rtt = MIN(sender->smoothed_rtt, 2 * sender->min_rtt);

	return gain * window / (double)MAX(rtt, 1);
}

/* The most that a flow which has met congestion may send now, or 0. */
static uint32_t paced_length(struct tcp_sender *sender, uint32_t segment_size, uint32_t max_length,
			     uint64_t now)
{
	uint32_t lost = sender->board.bytes[RANGE_LOST], unsent = sender->queue_end - sender->next;
	uint32_t room = seq_distance(sender_pipe(sender), sender->congestion.window);
	double rate = pacing_rate(sender);

	pacer_fill(&sender->pacer, rate, segment_size, now);
	/* NICs differ in which pieces of a super-frame keep CWR. */
	if (sender->reduction.owes_cwr && !lost)
		max_length = MIN(max_length, segment_size);
	/* A probe or a first retransmission does not wait. */
	if (sender->may_exceed_window && sender->pacer.tokens < segment_size)
		return MIN(max_length, segment_size);
	if (sender->may_exceed_window)
		return (uint32_t)MIN(max_length, sender->pacer.tokens);

	uint32_t wanted = MIN(MIN(lost ?: unsent, max_length), MAX(room, segment_size));

	return wanted && room ? pacer_allowance(&sender->pacer, rate, segment_size, wanted)
			      : max_length;
}

bool sender_transmit(struct tcp_sender *sender, uint32_t segment_size, uint32_t max_length,
		     uint64_t now, struct transmission *transmission)
{
	bool is_sent = false;

	if (unlikely(congestion_was_met(&sender->congestion))) {
		max_length = paced_length(sender, segment_size, max_length, now);
		if (!max_length)
			return false;
		if (sender->congestion.control == CONGESTION_BBR &&
		    sender->unacknowledged == sender->next && sender->next != sender->queue_end)
			bbr_start_flight(sender, now);
	}
	if (unlikely(sender->board.bytes[RANGE_LOST]))
		is_sent = resend_lost(sender, segment_size, max_length, now, transmission);
	else if (sender->next != sender->queue_end)
		is_sent = send_new(sender, segment_size, max_length, now, transmission);
	if (unlikely(sender->owes_tail_probe) && !is_sent)
		is_sent = resend_tail(sender, MIN(segment_size, max_length), now, transmission);

	sender->owes_tail_probe = sender->may_exceed_window = false;
	if (!is_sent)
		return false;
	if (unlikely(congestion_was_met(&sender->congestion))) {
		pacer_take(&sender->pacer, transmission->end - transmission->start);
		sender->reduction.sent += transmission->end - transmission->start;
	}
	recovery_arm_tail_probe(sender, now);
	return true;
}

uint32_t sender_pure_ack_seq(const struct tcp_sender *sender)
{
	uint32_t limit = sender_limit(sender);

	/* A peer that shrank its window, by more than rounding, would not accept SND.NXT. */
	return seq_distance(limit, sender->next) >> sender->scale ? limit : sender->next;
}
