/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Linux samples the delivery rate at every ACK, which needs a record in every packet. Here each
 * round gives one sample. So that a sample sees one gain alone, the gains change with the rounds
 * too.
 */
#include "daemon/net/engine/bbr.h"

#include "daemon/net/engine/sender.h"
#include "nvme/support/clock.h"

#define STARTUP_GAIN 2.885 /* 2 / ln 2, which doubles the rate in each round */
#define WINDOW_GAIN 2.0
#define PACING_MARGIN 0.99
#define STARTUP_GROWTH 1.25
#define STARTUP_PATIENCE 3 /* rounds with less growth */
#define MIN_SEGMENTS 4
#define MIN_RTT_LIFETIME (10 * SECOND)
#define PROBE_RTT_TIME (200 * MILLISECOND)

/* Both ends batch, so the window has room for some bursts beyond what the path holds. */
#define BURSTS 3
#define BURST_TIME MILLISECOND

#define PHASE_UP 0
#define PHASE_DOWN 1
static const double cycle_gains[] = {1.25, 0.75, 1, 1, 1, 1, 1, 1};

static void filter_add(struct bbr_filter *filter, float sample)
{
	filter->samples[filter->next] = sample;
	filter->next = (filter->next + 1) % BBR_FILTER_ROUNDS;
	filter->max = 0;
	for (unsigned i = 0; i < BBR_FILTER_ROUNDS; i++)
		filter->max = MAX(filter->max, filter->samples[i]);
}

static uint32_t min_window(const struct tcp_sender *sender)
{
	return MIN_SEGMENTS * sender->congestion.segment_size;
}

static double path_capacity(const struct bbr *bbr)
{
	return bbr->bandwidth.max * (double)bbr->min_rtt;
}

static double window_for(const struct tcp_sender *sender, double gain)
{
	const struct bbr *bbr = &sender->bbr;
	double burst = MIN(bbr->bandwidth.max * (double)BURST_TIME, FRAME_MAX_SUPER_PAYLOAD);

	return gain * path_capacity(bbr) + BURSTS * MAX(burst, 2 * sender->congestion.segment_size);
}

static void start_round(struct tcp_sender *sender, uint64_t now)
{
	sender->bbr.previous_round = sender->bbr.round;
	sender->bbr.round = (struct bbr_round){.started_at = now, .first_sent = sender->next};
}

/*
 * A time with nothing in flight is part of no sample. Otherwise a pace so low that each burst
 * travels alone would only ever measure itself. A flight after idleness cannot prove a limit.
 */
void bbr_start_flight(struct tcp_sender *sender, uint64_t now)
{
	struct bbr *bbr = &sender->bbr;

	bbr->round = (struct bbr_round){.started_at = now, .is_app_limited = bbr->was_idle};
	start_round(sender, now);
}

void bbr_init(struct tcp_sender *sender, uint64_t now)
{
	struct congestion *congestion = &sender->congestion;
	uint64_t rtt = sender->smoothed_rtt ?: MILLISECOND;

	congestion->threshold = MIN(congestion->window, CONGESTION_MAX_WINDOW - 1);
	sender->bbr = (struct bbr){
		.pacing_rate = STARTUP_GAIN * congestion->window / (double)rtt,
		.min_rtt = rtt,
		.min_rtt_at = now,
		.ack_epoch_at = now,
		.was_idle = true,
	};
	bbr_start_flight(sender, now);
}

/* Flows that start in different phases do not probe together. */
static void enter_probe_bw(struct bbr *bbr, uint64_t now)
{
	bbr->mode = BBR_PROBE_BW;
	bbr->phase = PHASE_DOWN + 1 + now / MICROSECOND % (ARRAY_SIZE(cycle_gains) - 2);
}

static void check_full_pipe(struct bbr *bbr)
{
	if (bbr->bandwidth.max >= STARTUP_GROWTH * bbr->grown_to) {
		bbr->grown_to = bbr->bandwidth.max;
		bbr->rounds_without_growth = 0;
	} else if (++bbr->rounds_without_growth == STARTUP_PATIENCE) {
		bbr->has_filled_pipe = true;
	}
}

/* A probe for bandwidth goes on until it has built a queue or met a loss. */
static bool has_met_limit(const struct tcp_sender *sender, const struct delivery *delivery)
{
	double goal = cycle_gains[PHASE_UP] * path_capacity(&sender->bbr) + min_window(sender);

	return sender->phase != RECOVERY_NONE || sender_pipe(sender) + delivery->bytes >= goal;
}

/* What arrived in this round was sent in the one before. ACKs that bunch cannot beat that pace. */
static void end_round(struct tcp_sender *sender, uint64_t now)
{
	struct bbr *bbr = &sender->bbr;
	const struct bbr_round *round = &bbr->round, *previous = &bbr->previous_round;
	uint64_t interval = MAX(now - round->started_at, round->started_at - previous->started_at);
	float rate = (float)round->delivered / (float)MAX(interval, bbr->min_rtt);
	bool is_app_limited = round->is_app_limited || previous->is_app_limited;

	if (!is_app_limited || rate > bbr->bandwidth.max)
		filter_add(&bbr->bandwidth, rate);
	filter_add(&bbr->extra_acked, round->extra_acked);
	if (!is_app_limited && !bbr->has_filled_pipe)
		check_full_pipe(bbr);
	if (bbr->phase != PHASE_UP || round->met_limit)
		bbr->phase = (bbr->phase + 1) % ARRAY_SIZE(cycle_gains);
	start_round(sender, now);
}

/* The window must last through the silence that follows a bunch of ACKs. */
static void measure_ack_aggregation(struct tcp_sender *sender, const struct delivery *delivery)
{
	struct bbr *bbr = &sender->bbr;
	double expected = bbr->bandwidth.max * (double)(delivery->now - bbr->ack_epoch_at);

	if (bbr->ack_epoch_bytes <= expected) {
		bbr->ack_epoch_at = delivery->now;
		bbr->ack_epoch_bytes = expected = 0;
	}
	bbr->ack_epoch_bytes += delivery->bytes;

	double extra = MIN(bbr->ack_epoch_bytes - expected, sender_settled_window(sender));

	bbr->round.extra_acked = MAX(bbr->round.extra_acked, (float)extra);
}

/* A flow that has just been idle has no queue of its own to drain. */
static void measure_min_rtt(struct tcp_sender *sender, const struct delivery *delivery)
{
	struct bbr *bbr = &sender->bbr;
	bool has_expired = delivery->now > bbr->min_rtt_at + MIN_RTT_LIFETIME;

	if (!delivery->has_rtt || (delivery->rtt >= bbr->min_rtt && !has_expired))
		return;
	bbr->min_rtt = MAX(delivery->rtt, MICROSECOND);
	bbr->min_rtt_at = delivery->now;
	if (has_expired && !bbr->was_idle && bbr->mode != BBR_PROBE_RTT) {
		bbr->mode = BBR_PROBE_RTT;
		bbr->probe_rtt_end = 0;
		bbr->window_before_probe = sender_settled_window(sender);
	}
}

static void follow_probe_rtt(struct tcp_sender *sender, uint32_t *window, uint64_t now)
{
	struct bbr *bbr = &sender->bbr;

	bbr->round.is_app_limited = true;
	if (!bbr->probe_rtt_end && sender_pipe(sender) <= min_window(sender))
		bbr->probe_rtt_end = now + MAX(PROBE_RTT_TIME, sender->smoothed_rtt);
	if (!bbr->probe_rtt_end || now < bbr->probe_rtt_end)
		return;
	bbr->min_rtt_at = now;
	bbr->mode = BBR_STARTUP;
	*window = MAX(*window, bbr->window_before_probe);
	if (bbr->has_filled_pipe)
		enter_probe_bw(bbr, now);
}

static double pacing_gain(const struct tcp_sender *sender, bool is_drained)
{
	const struct bbr *bbr = &sender->bbr;

	switch (bbr->mode) {
	case BBR_STARTUP:
		return STARTUP_GAIN;
	case BBR_DRAIN:
		return 1 / STARTUP_GAIN;
	case BBR_PROBE_BW:
		return bbr->phase == PHASE_DOWN && is_drained ? 1 : cycle_gains[bbr->phase];
	case BBR_PROBE_RTT:
		break;
	}
	return 1;
}

static uint32_t next_window(const struct tcp_sender *sender, uint32_t window, uint32_t delivered)
{
	const struct bbr *bbr = &sender->bbr;
	double grown = (double)window + delivered;

	if (bbr->mode == BBR_PROBE_RTT)
		grown = 0;
	else if (bbr->has_filled_pipe)
		grown = MIN(grown, window_for(sender, WINDOW_GAIN) + bbr->extra_acked.max);
	else if (window >= window_for(sender, STARTUP_GAIN))
		grown = window;
	return (uint32_t)MIN(MAX(grown, min_window(sender)), sender->congestion.max_window - 1);
}

void bbr_take_delivery(struct tcp_sender *sender, const struct delivery *delivery)
{
	struct bbr *bbr = &sender->bbr;
	struct congestion *congestion = &sender->congestion;
	/* While it repairs a loss, the reduction holds the flight and leads to the threshold. */
	uint32_t *window =
		sender->reduction.is_active ? &congestion->threshold : &congestion->window;
	bool has_nothing_to_send =
		sender->next == sender->queue_end && !sender->board.bytes[RANGE_LOST];

	if (!delivery->bytes)
		return;
	bbr->round.delivered += delivery->bytes;
	bbr->round.is_app_limited |= has_nothing_to_send;
	bbr->round.met_limit |= has_met_limit(sender, delivery);
	measure_ack_aggregation(sender, delivery);
	measure_min_rtt(sender, delivery);
	bbr->was_idle = has_nothing_to_send && !sender_pipe(sender);
	if (sender->unacknowledged == sender->next ||
	    seq_after(sender->board.highest_delivered, bbr->round.first_sent))
		end_round(sender, delivery->now);

	bool is_drained = sender_pipe(sender) <= path_capacity(bbr) + min_window(sender);

	if (bbr->mode == BBR_STARTUP && bbr->has_filled_pipe)
		bbr->mode = BBR_DRAIN;
	if (bbr->mode == BBR_DRAIN && is_drained)
		enter_probe_bw(bbr, delivery->now);
	if (bbr->mode == BBR_PROBE_RTT)
		follow_probe_rtt(sender, window, delivery->now);

	double rate = PACING_MARGIN * pacing_gain(sender, is_drained) * bbr->bandwidth.max;

	if (bbr->has_filled_pipe || rate > bbr->pacing_rate)
		bbr->pacing_rate = rate;
	*window = next_window(sender, *window, delivery->bytes);
}
