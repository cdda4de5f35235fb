/* SPDX-License-Identifier: BSD-3-Clause */
/* The state of each byte that was sent and is not yet acknowledged, and when it was last sent. */
#pragma once

#include "nvmfx/util.h"

#define SCOREBOARD_MAX_RANGES 192

enum range_state {
	RANGE_IN_FLIGHT,
	RANGE_SACKED,
	RANGE_LOST, /* and waiting to be sent again */
};

struct sent_range {
	uint64_t sent_at;
	uint32_t start, end;
	enum range_state state;
	bool was_resent;
	bool is_untimed; /* `sent_at` is only an upper bound */
};

struct scoreboard {
	uint32_t count;
	uint32_t bytes[RANGE_LOST + 1]; /* by state */
	uint32_t highest_delivered;
	bool saw_reordering;

	/* Of all that is delivered, the range that was sent last (RACK, RFC 8985). */
	uint32_t newest_end;
	uint64_t newest_sent_at, newest_rtt;

	struct sent_range ranges[SCOREBOARD_MAX_RANGES]; /* from SND.UNA to SND.NXT, with no gap */
};

/* What one ACK newly delivered. The caller sets the first two fields, and zeroes the rest. */
struct delivery {
	uint64_t now;
	uint64_t resent_by; /* it cannot answer a retransmission made after this */
	uint32_t bytes;
	bool covers_resent, answers_resent;
	bool has_rtt;
	uint64_t rtt;
};

/* Starts with `start` to `end` in flight since some time before `now`. */
void scoreboard_init(struct scoreboard *board, uint32_t start, uint32_t end, uint64_t now);

void scoreboard_send(struct scoreboard *board, uint32_t start, uint32_t end, uint64_t now);
void scoreboard_resend(struct scoreboard *board, uint32_t start, uint32_t end, uint64_t now);

/* These take only sequence numbers that the scoreboard covers. */
void scoreboard_acknowledge(struct scoreboard *board, uint32_t ack, struct delivery *delivery);
void scoreboard_sack(struct scoreboard *board, uint32_t start, uint32_t end,
		     struct delivery *delivery);
void scoreboard_lose_up_to(struct scoreboard *board, uint32_t end);

/* Changes the state of every range that is in `from`. */
void scoreboard_change_all(struct scoreboard *board, enum range_state from, enum range_state to);

/*
 * Marks as lost what was sent before something delivered, and is overdue by `reorder_window`.
 * Returns when to look again, or NEVER.
 */
uint64_t scoreboard_detect_losses(struct scoreboard *board, uint64_t reorder_window, uint64_t now);

/* Finds the first run of lost bytes. There must be one. */
void scoreboard_first_lost(const struct scoreboard *board, uint32_t *start, uint32_t *end);

/* The last range in flight that starts before `limit`, or NULL. */
const struct sent_range *scoreboard_last_in_flight(const struct scoreboard *board, uint32_t limit);
