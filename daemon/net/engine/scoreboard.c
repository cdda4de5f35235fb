/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A sorted array of ranges, one per burst of output, split where SACK blocks or retransmissions cut
 * them. Without loss it is a short queue. When it is full it merges ranges, which loses exact times
 * first and SACKs next. That may cause spurious retransmissions, but never omits a needed one.
 */
#include "daemon/net/engine/scoreboard.h"

#include "daemon/net/engine/sequence.h"
#include "nvme/support/clock.h"

#include <string.h>

#define ROOM_FOR_ONE_CHANGE 2 /* a split at either end */

static uint32_t range_length(const struct sent_range *range)
{
	return range->end - range->start;
}

static void set_state(struct scoreboard *board, struct sent_range *range, enum range_state state)
{
	board->bytes[range->state] -= range_length(range);
	board->bytes[state] += range_length(range);
	range->state = state;
}

static void merge(struct sent_range *range, const struct sent_range *next)
{
	range->is_untimed |= next->is_untimed || range->sent_at != next->sent_at;
	range->was_resent |= next->was_resent;
	range->sent_at = MAX(range->sent_at, next->sent_at);
	range->end = next->end;
}

/* Merges adjacent SACKed ranges and, with `join_pairs`, pairs of others in the same state. */
static void coalesce(struct scoreboard *board, bool join_pairs)
{
	struct sent_range *last = board->ranges;
	bool may_pair = join_pairs;

	for (uint32_t i = 1; i < board->count; i++) {
		const struct sent_range *range = &board->ranges[i];

		if (range->state == last->state && (range->state == RANGE_SACKED || may_pair)) {
			merge(last, range);
			may_pair = false;
		} else {
			*++last = *range;
			may_pair = join_pairs;
		}
	}
	board->count = last + 1 - board->ranges;
}

static bool has_room(const struct scoreboard *board)
{
	return board->count + ROOM_FOR_ONE_CHANGE <= SCOREBOARD_MAX_RANGES;
}

static void make_room(struct scoreboard *board)
{
	if (likely(has_room(board)))
		return;
	coalesce(board, true);
	while (!has_room(board)) {
		struct sent_range *last = &board->ranges[--board->count];

		set_state(board, last - 1, RANGE_IN_FLIGHT);
		set_state(board, last, RANGE_IN_FLIGHT);
		merge(last - 1, last);
	}
}

/* Makes `seq` a boundary, and returns the index of the range that starts there. */
static uint32_t split_at(struct scoreboard *board, uint32_t seq)
{
	uint32_t index = 0;

	while (index < board->count && !seq_after(board->ranges[index].end, seq))
		index++;

	struct sent_range *range = &board->ranges[index];

	if (index == board->count || range->start == seq)
		return index;
	memmove(range + 1, range, (board->count++ - index) * sizeof(*range));
	range[0].end = range[1].start = seq;
	return index + 1;
}

void scoreboard_init(struct scoreboard *board, uint32_t start, uint32_t end, uint64_t now)
{
	memset(board, 0, offsetof(struct scoreboard, ranges));
	board->highest_delivered = board->newest_end = start;
	if (start == end)
		return;
	scoreboard_send(board, start, end, now);
	board->ranges[0].is_untimed = true;
}

void scoreboard_send(struct scoreboard *board, uint32_t start, uint32_t end, uint64_t now)
{
	board->bytes[RANGE_IN_FLIGHT] += end - start;
	if (board->count) {
		struct sent_range *last = &board->ranges[board->count - 1];

		if (last->sent_at == now && last->state == RANGE_IN_FLIGHT && !last->was_resent) {
			last->end = end;
			return;
		}
	}
	make_room(board);
	board->ranges[board->count++] =
		(struct sent_range){.sent_at = now, .start = start, .end = end};
}

void scoreboard_resend(struct scoreboard *board, uint32_t start, uint32_t end, uint64_t now)
{
	make_room(board);

	uint32_t first = split_at(board, start), last = split_at(board, end);

	for (uint32_t i = first; i < last; i++) {
		set_state(board, &board->ranges[i], RANGE_IN_FLIGHT);
		board->ranges[i].sent_at = now;
		board->ranges[i].was_resent = true;
	}
}

/* Of what was sent at one time, the lower sequence numbers left first. */
static bool is_older_than_newest(const struct scoreboard *board, uint64_t sent_at, uint32_t end)
{
	return sent_at < board->newest_sent_at ||
	       (sent_at == board->newest_sent_at && !seq_after(end, board->newest_end));
}

/* Accounts for the first report that `range` has arrived, up to `end`. */
static inline void note_delivered(struct scoreboard *board, const struct sent_range *range,
				  uint32_t end, struct delivery *delivery)
{
	/* The caller's cached clock may be earlier than `sent_at`. */
	uint64_t rtt = delivery->now - MIN(delivery->now, range->sent_at);

	delivery->bytes += end - range->start;
	if (seq_after(end, board->highest_delivered))
		board->highest_delivered = end;
	else if (!range->was_resent && !range->is_untimed)
		board->saw_reordering = true;

	if (unlikely(range->was_resent)) {
		delivery->covers_resent = true;
		if (range->sent_at > delivery->resent_by)
			return;
		delivery->answers_resent = true;
	} else if (!range->is_untimed && (!delivery->has_rtt || rtt < delivery->rtt)) {
		delivery->has_rtt = true;
		delivery->rtt = rtt;
	}
	if (!is_older_than_newest(board, range->sent_at, end)) {
		board->newest_sent_at = range->sent_at;
		board->newest_end = end;
		board->newest_rtt = rtt;
	}
}

void scoreboard_acknowledge(struct scoreboard *board, uint32_t ack, struct delivery *delivery)
{
	struct sent_range *range = board->ranges, *past_last = range + board->count;

	for (; range < past_last && seq_before(range->start, ack); range++) {
		uint32_t end = seq_min(range->end, ack);

		if (range->state != RANGE_SACKED)
			note_delivered(board, range, end, delivery);
		board->bytes[range->state] -= end - range->start;
		if (end != range->end) {
			range->start = end;
			break;
		}
	}
	board->count = past_last - range;
	if (board->count && range != board->ranges)
		memmove(board->ranges, range, board->count * sizeof(*range));
	/* Karn's rule: such an ACK may have waited for the retransmission. */
	if (delivery->covers_resent)
		delivery->has_rtt = false;
}

void scoreboard_sack(struct scoreboard *board, uint32_t start, uint32_t end,
		     struct delivery *delivery)
{
	make_room(board);

	uint32_t first = split_at(board, start), last = split_at(board, end);

	for (uint32_t i = first; i < last; i++) {
		struct sent_range *range = &board->ranges[i];

		if (range->state != RANGE_SACKED) {
			note_delivered(board, range, range->end, delivery);
			set_state(board, range, RANGE_SACKED);
		}
	}
	coalesce(board, false);
}

void scoreboard_lose_up_to(struct scoreboard *board, uint32_t end)
{
	make_room(board);
	for (uint32_t i = split_at(board, end); i--;)
		set_state(board, &board->ranges[i], RANGE_LOST);
}

void scoreboard_change_all(struct scoreboard *board, enum range_state from, enum range_state to)
{
	for (uint32_t i = 0; i < board->count; i++) {
		if (board->ranges[i].state == from)
			set_state(board, &board->ranges[i], to);
	}
}

uint64_t scoreboard_detect_losses(struct scoreboard *board, uint64_t reorder_window, uint64_t now)
{
	uint64_t look_again_at = NEVER;

	for (uint32_t i = 0; i < board->count; i++) {
		struct sent_range *range = &board->ranges[i];
		uint64_t due_at = range->sent_at + board->newest_rtt + reorder_window;

		if (range->state != RANGE_IN_FLIGHT ||
		    !is_older_than_newest(board, range->sent_at, range->end))
			continue;
		/* What was resent just now cannot be lost yet, however coarse the clock. */
		if (range->was_resent && range->sent_at == now)
			continue;
		if (due_at <= now)
			set_state(board, range, RANGE_LOST);
		else
			look_again_at = MIN(look_again_at, due_at);
	}
	return look_again_at;
}

void scoreboard_first_lost(const struct scoreboard *board, uint32_t *start, uint32_t *end)
{
	const struct sent_range *range = board->ranges, *last = range + board->count - 1;

	while (range->state != RANGE_LOST)
		range++;
	*start = range->start;
	while (range < last && range[1].state == RANGE_LOST)
		range++;
	*end = range->end;
}

const struct sent_range *scoreboard_last_in_flight(const struct scoreboard *board, uint32_t limit)
{
	for (uint32_t i = board->count; i--;) {
		const struct sent_range *range = &board->ranges[i];

		if (range->state == RANGE_IN_FLIGHT && seq_before(range->start, limit))
			return range;
	}
	return NULL;
}
