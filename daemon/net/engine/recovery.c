/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Loss detection and recovery.
 *
 * With SACK, bytes are lost once something sent after them has arrived and a little more time has
 * passed (RACK, RFC 8985), which finds lost retransmissions too. When ACKs stop, tail probes ask
 * for one. Unlike the RFC's, they are repeated, are sent during recovery too, and do not wait for
 * the peer's delayed ACK: a spurious one costs a frame, while a timeout stalls a queue for 200 ms.
 * Without SACK, duplicate ACKs are counted (NewReno, RFC 6582).
 *
 * Round trips are timed from the scoreboard. Timestamps are too coarse for that, and only tell
 * whether an ACK answers a retransmission or the original (RFC 3522).
 */
#include "daemon/net/engine/sender.h"

#include "nvme/support/clock.h"

#include <netinet/tcp.h>

#define DEFAULT_RTO_MIN (200 * MILLISECOND)
#define LOWEST_RTO_MIN MILLISECOND
#define UNMEASURED_TIMEOUT SECOND
#define MAX_TIMEOUT (10 * SECOND)
#define MAX_BACKOFF 14	  /* enough to get from LOWEST_RTO_MIN to MAX_TIMEOUT */
#define MAX_UNANSWERED 12 /* timeouts, or window probes */
#define TAIL_PROBE_MARGIN (2 * MILLISECOND)
#define MAX_TAIL_PROBES 4
#define DUPLICATE_THRESHOLD 3
#define MAX_REORDER_STEPS 64
#define REORDER_MEMORY 16 /* recoveries */

static uint32_t outstanding(const struct tcp_sender *sender)
{
	return sender->next - sender->unacknowledged;
}

static bool is_window_closed(const struct tcp_sender *sender)
{
	return sender_limit(sender) == sender->unacknowledged;
}

void recovery_set_rto_min(struct tcp_sender *sender, uint64_t rto_min)
{
	sender->rto_min = rto_min ? MAX(rto_min, LOWEST_RTO_MIN) : DEFAULT_RTO_MIN;
}

static uint64_t timeout_length(const struct tcp_sender *sender)
{
	uint64_t margin = MAX(4 * sender->rtt_variance, sender->rto_min);
	uint64_t timeout =
		sender->smoothed_rtt ? sender->smoothed_rtt + margin : UNMEASURED_TIMEOUT;

	return MIN(timeout << sender->backoff, MAX_TIMEOUT);
}

void recovery_arm_timeout(struct tcp_sender *sender, uint64_t now)
{
	sender->timeout_at = now + timeout_length(sender);
}

void recovery_arm_tail_probe(struct tcp_sender *sender, uint64_t now)
{
	uint64_t delay = (2 * sender->smoothed_rtt + TAIL_PROBE_MARGIN) << sender->tail_probes;
	bool may_probe = sender->has_sack && sender->smoothed_rtt && !sender->has_timed_out &&
			 sender->tail_probes < MAX_TAIL_PROBES;

	sender->tail_probe_at = may_probe ? now + delay : NEVER;
}

static void restart_timers(struct tcp_sender *sender, uint64_t now)
{
	sender->has_timed_out = false;
	sender->timeouts = sender->tail_probes = sender->window_probes = 0;
	if (outstanding(sender)) {
		recovery_arm_timeout(sender, now);
		recovery_arm_tail_probe(sender, now);
	} else {
		sender->timeout_at = sender->tail_probe_at = sender->reorder_at = NEVER;
	}
}

/* RFC 6298. */
static void measure_rtt(struct tcp_sender *sender, uint64_t rtt)
{
	uint64_t smoothed = sender->smoothed_rtt;

	rtt = MAX(rtt, MICROSECOND);
	sender->backoff = 0;
	sender->min_rtt = sender->min_rtt ? MIN(sender->min_rtt, rtt) : rtt;
	if (unlikely(!smoothed)) {
		sender->smoothed_rtt = rtt;
		sender->rtt_variance = rtt / 2;
		return;
	}
	sender->rtt_variance =
		(3 * sender->rtt_variance + MAX(smoothed, rtt) - MIN(smoothed, rtt)) / 4;
	sender->smoothed_rtt = (7 * smoothed + rtt) / 8;
}

static void start_recovery(struct tcp_sender *sender, enum recovery_phase phase)
{
	if (sender->phase == RECOVERY_NONE) {
		sender->undo = (struct recovery_undo){
			.is_possible = reduction_is_due(sender),
			.start = sender->unacknowledged,
			.congestion = sender->congestion,
		};
		sender->undo.congestion.window = sender_settled_window(sender);
		reduction_start_for_loss(sender);
		if (++sender->recoveries_since_undo == REORDER_MEMORY)
			sender->reorder_steps = 0;
	}
	sender->phase = phase;
	sender->recovery_end = sender->reduction.end = sender->next;
	sender->is_probe_pending = false;
	sender->may_exceed_window = true;
}

static void end_recovery(struct tcp_sender *sender)
{
	sender->phase = RECOVERY_NONE;
	sender->duplicate_acks = 0;
}

/* The segment was late and not lost, so restore the window and tolerate more reordering. */
static void undo_recovery(struct tcp_sender *sender)
{
	reduction_finish(sender);
	if (sender->undo.congestion.window > sender->congestion.window)
		sender->congestion = sender->undo.congestion;
	sender->reduction.owes_cwr = false;
	sender->reduction.end = sender->unacknowledged - 1;
	sender->pacer.wake_at = NEVER;
	sender->is_limited = false; /* that was by the reduced window */
	sender->undo.is_possible = false;
	if (sender->phase != RECOVERY_TIMEOUT) {
		sender->board.saw_reordering = true;
		sender->reorder_steps = MIN(sender->reorder_steps + 1, MAX_REORDER_STEPS);
		sender->recoveries_since_undo = 0;
	}
	scoreboard_change_all(&sender->board, RANGE_LOST, RANGE_IN_FLIGHT);
	end_recovery(sender);
}

static uint64_t reorder_window(const struct tcp_sender *sender)
{
	uint32_t threshold = DUPLICATE_THRESHOLD * sender->congestion.segment_size;

	if (!sender->board.saw_reordering &&
	    (sender->phase != RECOVERY_NONE || sender->board.bytes[RANGE_SACKED] >= threshold))
		return 0;
	return MIN(sender->min_rtt / 4 * (1 + sender->reorder_steps), sender->smoothed_rtt);
}

static void detect_losses(struct tcp_sender *sender, uint64_t now)
{
	if (sender->has_sack)
		sender->reorder_at =
			scoreboard_detect_losses(&sender->board, reorder_window(sender), now);
	if (sender->board.bytes[RANGE_LOST] && sender->phase == RECOVERY_NONE)
		start_recovery(sender, RECOVERY_FAST);
}

static void lose_first_segment(struct tcp_sender *sender)
{
	uint32_t length = MIN(outstanding(sender), sender->congestion.segment_size);

	scoreboard_lose_up_to(&sender->board, sender->unacknowledged + length);
	sender->may_exceed_window = true;
}

static void count_duplicate_ack(struct tcp_sender *sender, struct delivery *delivery)
{
	uint32_t segments = howmany(outstanding(sender), sender->congestion.segment_size);
	uint32_t threshold = DUPLICATE_THRESHOLD;

	/* After a timeout, duplicate ACKs may only answer bytes that were sent twice. */
	if (sender->phase == RECOVERY_TIMEOUT)
		return;
	segments = MAX(segments, sender->board.count);
	if (sender->duplicate_acks < segments)
		delivery->bytes += sender->congestion.segment_size;
	sender->duplicate_acks = MIN(sender->duplicate_acks + 1, segments);
	/* Early retransmit: a short, final flight cannot cause three of them (RFC 5827). */
	if (sender->next == sender->queue_end && segments > 1)
		threshold = MIN(threshold, segments - 1);
	if (sender->phase == RECOVERY_NONE && sender->duplicate_acks >= threshold)
		lose_first_segment(sender);
}

/* Without SACK, an ACK that stops short of the end of recovery points at the next hole. */
static void take_partial_ack(struct tcp_sender *sender, uint32_t acknowledged,
			     struct delivery *delivery)
{
	uint32_t segments = howmany(acknowledged, sender->congestion.segment_size);
	uint32_t counted = MIN(sender->duplicate_acks, segments - 1);

	sender->duplicate_acks -= counted;
	delivery->bytes -= counted * sender->congestion.segment_size;
	lose_first_segment(sender);
}

/* RFC 2883: a first block that is already acknowledged, or lies within the second. */
static bool has_dsack(const struct segment_header *header)
{
	const struct sack_block *blocks = header->sacks;

	if (!header->sack_count || !seq_before(blocks[0].start, blocks[0].end))
		return false;
	return !seq_after(blocks[0].end, header->ack) ||
	       (header->sack_count > 1 && !seq_before(blocks[0].start, blocks[1].start) &&
		!seq_after(blocks[0].end, blocks[1].end));
}

static void take_dsack(struct tcp_sender *sender, const struct sack_block *block, uint64_t now)
{
	struct recovery_undo *undo = &sender->undo;

	if (sender->is_probe_pending &&
	    seq_within(sender->probe_end, block->start + 1, block->end)) {
		sender->is_probe_pending = false;
		/*
		 * If the path has slowed so much that every flight is probed, this is the only
		 * sample.
		 */
		measure_rtt(sender, now - MIN(now, sender->probed_at));
	}
	if (!undo->is_possible || !undo->has_resent ||
	    !seq_within(block->start, undo->start, sender->next))
		return;
	undo->not_dsacked -= MIN(undo->not_dsacked, block->end - block->start);
	if (!undo->not_dsacked)
		undo_recovery(sender);
}

static void take_sacks(struct tcp_sender *sender, const struct segment_header *header,
		       struct delivery *delivery)
{
	unsigned first = has_dsack(header);

	if (first)
		take_dsack(sender, &header->sacks[0], delivery->now);
	/* Take the oldest block first, or the blocks would look like reordering. */
	for (unsigned i = header->sack_count; i-- > first;) {
		uint32_t start = header->sacks[i].start - sender->unacknowledged;
		uint32_t end = header->sacks[i].end - sender->unacknowledged;

		if (start && start < end && end <= outstanding(sender))
			scoreboard_sack(&sender->board, header->sacks[i].start,
					header->sacks[i].end, delivery);
	}
}

/* If nothing says that a probe's bytes arrived twice, it repaired a loss (RFC 8985, 7.4). */
static void resolve_tail_probe(struct tcp_sender *sender, bool is_plain_duplicate)
{
	if (seq_after(sender->unacknowledged, sender->probe_end)) {
		sender->is_probe_pending = false;
		/* That loss is over, so there is nothing to spread, unless marks came too. */
		bool is_due = reduction_is_due(sender);

		reduction_start_for_loss(sender);
		if (is_due)
			reduction_finish(sender);
	} else if (is_plain_duplicate && sender->unacknowledged == sender->probe_end) {
		sender->is_probe_pending = false;
	}
}

static void advance_recovery(struct tcp_sender *sender, uint32_t acknowledged,
			     struct delivery *delivery, uint64_t echoed_at)
{
	struct recovery_undo *undo = &sender->undo;
	bool is_over = !seq_before(sender->unacknowledged, sender->recovery_end);
	bool was_spurious = is_over && !undo->has_resent;

	if (undo->awaits_first_ack && delivery->covers_resent) {
		undo->awaits_first_ack = false;
		was_spurious = echoed_at < undo->first_resent_at;
	}
	if (was_spurious && undo->is_possible)
		undo_recovery(sender);
	else if (is_over)
		end_recovery(sender);
	else if (!sender->has_sack && sender->phase == RECOVERY_FAST)
		take_partial_ack(sender, acknowledged, delivery);
}

static void take_cumulative_ack(struct tcp_sender *sender, uint32_t ack, uint64_t echoed_at,
				struct delivery *delivery)
{
	struct scoreboard *board = &sender->board;
	uint32_t acknowledged = ack - sender->unacknowledged;
	uint64_t resent_by = delivery->resent_by;

	/* Only a cumulative ACK's echo counts, since out-of-order segments are not echoed. */
	delivery->resent_by = MIN(resent_by, echoed_at);
	scoreboard_acknowledge(board, ack, delivery);
	delivery->resent_by = resent_by;
	sender->unacknowledged = ack;
	sender->newly_acknowledged += acknowledged - (sender->has_fin && ack == sender->queue_end);
	if (delivery->answers_resent && echoed_at != NEVER)
		sender->backoff = 0;

	if (unlikely(sender->phase != RECOVERY_NONE))
		advance_recovery(sender, acknowledged, delivery, echoed_at);
	else
		sender->duplicate_acks = 0;
	/* The peer has reneged: it asks for bytes that it had SACKed. */
	if (unlikely(board->bytes[RANGE_SACKED]) && board->ranges[0].state == RANGE_SACKED)
		scoreboard_change_all(board, RANGE_SACKED, RANGE_LOST);
}

/* Returns whether the window changed. A segment older than the last update is ignored. */
static bool update_window(struct tcp_sender *sender, const struct segment_header *header,
			  bool advances)
{
	uint32_t window = (uint32_t)header->window << sender->scale, previous = sender->window;
	bool is_newer = advances || seq_after(header->seq, sender->window_seq) ||
			(header->seq == sender->window_seq && (window > previous || !window));

	if (!is_newer || header->ack != sender->unacknowledged)
		return false;
	sender->window = window;
	sender->window_seq = header->seq;
	sender->max_window = MAX(sender->max_window, window);
	return window != previous;
}

/* For an ACK of bytes that were sent while the congestion window was full. */
static void grow_window(struct tcp_sender *sender, const struct delivery *delivery)
{
	if (!sender->reduction.is_active)
		congestion_grow(&sender->congestion, delivery->bytes, sender->smoothed_rtt,
				delivery->now);
	sender->is_limited = seq_before(sender->unacknowledged, sender->limited_until);
}

void recovery_take_ack(struct tcp_sender *sender, const struct segment *segment, uint64_t echoed_at,
		       uint64_t now)
{
	const struct segment_header *header = &segment->header;
	struct delivery delivery = {.now = now, .resent_by = now - MIN(now, sender->min_rtt)};
	bool advances = seq_after(header->ack, sender->unacknowledged);
	bool was_closed = !sender->window, was_recovering = sender->phase != RECOVERY_NONE;

	if (advances)
		take_cumulative_ack(sender, header->ack, echoed_at, &delivery);
	if (unlikely(header->sack_count) && sender->has_sack)
		take_sacks(sender, header, &delivery);

	bool is_duplicate = !update_window(sender, header, advances) && !advances &&
			    header->ack == sender->unacknowledged && !segment->payload_length &&
			    !(header->flags & TH_FIN);

	if (delivery.has_rtt)
		measure_rtt(sender, delivery.rtt);
	if (unlikely(sender->is_probe_pending))
		resolve_tail_probe(sender, is_duplicate && !header->sack_count);
	if (unlikely(!sender->has_sack) && is_duplicate && outstanding(sender) && sender->window)
		count_duplicate_ack(sender, &delivery);
	if (unlikely(was_recovering || sender->board.bytes[RANGE_IN_FLIGHT] != outstanding(sender)))
		detect_losses(sender, now);
	if (unlikely(sender->congestion.control == CONGESTION_BBR))
		bbr_take_delivery(sender, &delivery);
	else if (sender->is_limited && advances)
		grow_window(sender, &delivery);
	if (unlikely(sender->reduction.is_active))
		reduction_advance(sender, delivery.bytes);

	sender->window_probes = 0;
	if (unlikely(was_closed && sender->window)) {
		sender->backoff = 0;
		restart_timers(sender, now);
	} else if (advances) {
		restart_timers(sender, now);
	} else if (delivery.bytes) {
		sender->tail_probes = 0;
		recovery_arm_tail_probe(sender, now);
	}
}

static enum timer_outcome time_out(struct tcp_sender *sender, uint64_t now)
{
	/* A low rto_min must not make us give up on the peer any sooner. */
	bool counts = timeout_length(sender) >= DEFAULT_RTO_MIN;

	if (sender->timeouts == MAX_UNANSWERED || sender->window_probes == MAX_UNANSWERED)
		return TIMER_GAVE_UP;
	sender->backoff = MIN(sender->backoff + 1, MAX_BACKOFF);
	sender->tail_probe_at = sender->reorder_at = NEVER;
	sender->duplicate_acks = 0;
	recovery_arm_timeout(sender, now);
	scoreboard_change_all(&sender->board, RANGE_IN_FLIGHT, RANGE_LOST);
	if (is_window_closed(sender)) {
		sender->window_probes += counts;
		sender->owes_window_probe = true;
		return TIMER_ROUTINE;
	}
	if (!outstanding(sender)) {
		sender->timeout_at = NEVER;
		return TIMER_ROUTINE;
	}
	sender->timeouts += counts;
	sender->has_timed_out = true;
	start_recovery(sender, RECOVERY_TIMEOUT);
	reduction_finish(sender);
	sender->reduction.owes_cwr = sender->has_ecn;
	congestion_collapse(&sender->congestion);
	return TIMER_TIMEOUT;
}

enum timer_outcome recovery_run_timers(struct tcp_sender *sender, uint64_t now)
{
	if (now >= sender->reorder_at)
		detect_losses(sender, now);
	/* A probe that was due before the timeout goes first, however late both are served. */
	if (now >= sender->tail_probe_at && sender->tail_probe_at <= sender->timeout_at) {
		sender->tail_probe_at = NEVER;
		sender->tail_probes++;
		sender->owes_tail_probe = sender->may_exceed_window = true;
		recovery_arm_timeout(sender, now);
	}
	return now >= sender->timeout_at ? time_out(sender, now) : TIMER_ROUTINE;
}
