/* SPDX-License-Identifier: BSD-3-Clause */
/* Sends lost bytes first, then new ones, within the peer's window and the congestion window. */
#include "daemon/net/engine/sender.h"

#include "nvme/support/clock.h"

static uint32_t bytes_in_flight(const struct tcp_sender *sender)
{
	uint64_t delivered = (uint64_t)sender->duplicate_acks * sender->congestion.segment_size;
	uint32_t in_flight = sender->board.bytes[RANGE_IN_FLIGHT];

	return in_flight - MIN(delivered, in_flight);
}

/* Rounds down, unless that would leave nothing. */
static uint32_t whole_segments(uint32_t length, uint32_t segment_size)
{
	return length > segment_size ? length - length % segment_size : length;
}

/* How much of `wanted` may go now. Any room in the congestion window is good for a segment. */
static uint32_t allowance(struct tcp_sender *sender, uint32_t wanted, uint32_t segment_size,
			  uint32_t max_length)
{
	uint32_t room = seq_distance(bytes_in_flight(sender), sender->congestion.window);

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

bool sender_transmit(struct tcp_sender *sender, uint32_t segment_size, uint32_t max_length,
		     uint64_t now, struct transmission *transmission)
{
	bool is_sent = false;

	if (unlikely(sender->board.bytes[RANGE_LOST]))
		is_sent = resend_lost(sender, segment_size, max_length, now, transmission);
	else if (sender->next != sender->queue_end)
		is_sent = send_new(sender, segment_size, max_length, now, transmission);
	if (unlikely(sender->owes_tail_probe) && !is_sent)
		is_sent = resend_tail(sender, MIN(segment_size, max_length), now, transmission);

	sender->owes_tail_probe = sender->may_exceed_window = false;
	if (is_sent)
		recovery_arm_tail_probe(sender, now);
	return is_sent;
}

uint32_t sender_pure_ack_seq(const struct tcp_sender *sender)
{
	uint32_t limit = sender_limit(sender);

	/* A peer that shrank its window, by more than rounding, would not accept SND.NXT. */
	return seq_distance(limit, sender->next) >> sender->scale ? limit : sender->next;
}
