/* SPDX-License-Identifier: BSD-3-Clause */
/* The engine's sending half: ACKs and timers (recovery.c), and what to send (sender.c). */
#pragma once

#include "daemon/net/engine/bbr.h"
#include "daemon/net/engine/congestion.h"
#include "daemon/net/engine/frame.h"
#include "daemon/net/engine/pacer.h"
#include "daemon/net/engine/reduction.h"
#include "daemon/net/engine/scoreboard.h"
#include "daemon/net/engine/sequence.h"

enum recovery_phase {
	RECOVERY_NONE,
	RECOVERY_FAST,
	RECOVERY_TIMEOUT,
};

/* What is needed to undo a reduction of the window, if the recovery proves spurious. */
struct recovery_undo {
	bool is_possible;
	bool has_resent;
	bool awaits_first_ack; /* of a retransmission */
	uint32_t start;
	uint32_t not_dsacked; /* resent bytes that no D-SACK has reported */
	uint64_t first_resent_at;
	struct congestion congestion;
};

struct tcp_sender {
	uint32_t unacknowledged, next; /* SND.UNA, SND.NXT */
	uint32_t queue_end;	       /* past the FIN, once that is queued */
	uint32_t newly_acknowledged;   /* for the caller to take */
	uint32_t window, max_window;   /* the peer's, from SND.UNA */
	uint32_t window_seq;	       /* SND.WL1 */
	uint32_t limited_until;	       /* SND.NXT when the congestion window last held it back */
	uint8_t scale;
	bool has_sack, has_ecn;
	bool has_fin;
	bool is_limited;
	bool may_exceed_window; /* the congestion window, by one segment */
	bool owes_tail_probe, owes_window_probe;
	bool is_probe_pending; /* a tail probe up to `probe_end` has no outcome yet */

	uint64_t smoothed_rtt, rtt_variance, min_rtt;
	uint64_t rto_min;    /* the least that a timeout adds to the round-trip time */
	uint64_t timeout_at; /* to retransmit, or to probe a zero window */
	uint64_t tail_probe_at, reorder_at;
	bool has_timed_out;	       /* since the last progress */
	uint8_t tail_probes, timeouts; /* the same; a short timeout does not count */
	uint8_t window_probes;	       /* since the last answer */
	uint8_t backoff;

	enum recovery_phase phase;
	uint32_t recovery_end, probe_end;
	uint64_t probed_at;
	uint32_t duplicate_acks; /* from a peer without SACK: each stands for a segment delivered */
	uint8_t reorder_steps, recoveries_since_undo;
	struct congestion congestion;
	struct reduction reduction;
	struct pacer pacer;
	struct recovery_undo undo;
	struct bbr bbr;
	struct scoreboard board;
};

/* Past the last sequence number that the peer has room for. A FIN needs none. */
static inline uint32_t sender_limit(const struct tcp_sender *sender)
{
	uint32_t end = sender->unacknowledged + sender->window;

	return end + (sender->has_fin && end + 1 == sender->queue_end);
}

/* The bytes that are believed to be in the network (RFC 6675). */
static inline uint32_t sender_pipe(const struct tcp_sender *sender)
{
	uint64_t delivered = (uint64_t)sender->duplicate_acks * sender->congestion.segment_size;
	uint32_t in_flight = sender->board.bytes[RANGE_IN_FLIGHT];

	return in_flight - MIN(delivered, in_flight);
}

/* The congestion window, or the one that an active reduction leads to. */
static inline uint32_t sender_settled_window(const struct tcp_sender *sender)
{
	return sender->reduction.is_active ? sender->congestion.threshold
					   : sender->congestion.window;
}

static inline uint64_t sender_deadline(const struct tcp_sender *sender)
{
	return MIN(sender->timeout_at, MIN(sender->tail_probe_at, sender->reorder_at));
}

enum transmission_kind {
	TRANSMISSION_NEW,
	TRANSMISSION_RESENT,
	TRANSMISSION_TAIL_PROBE,
};

/* Sequence numbers to send. The last may be the FIN's. */
struct transmission {
	uint32_t start, end;
	enum transmission_kind kind;
};

/*
 * Picks what to send next, if anything may be, and counts it as sent. That is at most `max_length`
 * long, and if more remains, a whole number of segments where it can be.
 */
bool sender_transmit(struct tcp_sender *sender, uint32_t segment_size, uint32_t max_length,
		     uint64_t now, struct transmission *transmission);

/* The sequence number for a segment without payload or FIN. */
uint32_t sender_pure_ack_seq(const struct tcp_sender *sender);

/*
 * Takes the ACK, window and SACK blocks of an accepted segment. By its timestamp echo, it answers
 * something sent no later than `echoed_at`, which is NEVER if unknown.
 */
void recovery_take_ack(struct tcp_sender *sender, const struct segment *segment, uint64_t echoed_at,
		       uint64_t now);

enum timer_outcome {
	TIMER_ROUTINE,
	TIMER_TIMEOUT,
	TIMER_GAVE_UP,
};

enum timer_outcome recovery_run_timers(struct tcp_sender *sender, uint64_t now);

/* 0 stands for Linux's default. */
void recovery_set_rto_min(struct tcp_sender *sender, uint64_t rto_min);

void recovery_arm_timeout(struct tcp_sender *sender, uint64_t now);
void recovery_arm_tail_probe(struct tcp_sender *sender, uint64_t now);
