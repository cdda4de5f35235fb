/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * BBR, in the first version, which is Linux's `bbr`
 * (draft-cardwell-iccrg-bbr-congestion-control-00). It paces at the delivery rate that it measures,
 * and neither losses nor marks slow it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define BBR_FILTER_ROUNDS 10

struct tcp_sender;
struct delivery;

enum bbr_mode {
	BBR_STARTUP,
	BBR_DRAIN,
	BBR_PROBE_BW,
	BBR_PROBE_RTT,
};

/* The greatest of the last samples. */
struct bbr_filter {
	float samples[BBR_FILTER_ROUNDS];
	float max;
	unsigned next;
};

/* A round ends when something arrives that was sent in it. */
struct bbr_round {
	uint64_t started_at;
	uint32_t first_sent; /* SND.NXT at its start */
	uint32_t delivered;
	float extra_acked;
	bool is_app_limited, met_limit;
};

/* Rates are in bytes a nanosecond. */
struct bbr {
	enum bbr_mode mode;
	unsigned phase; /* of PROBE_BW's cycle */
	double pacing_rate;
	struct bbr_round round, previous_round;
	struct bbr_filter bandwidth, extra_acked;

	bool has_filled_pipe;
	unsigned rounds_without_growth;
	double grown_to;

	uint64_t min_rtt, min_rtt_at;
	uint64_t probe_rtt_end; /* 0 until the flight has drained */
	uint32_t window_before_probe;
	bool was_idle; /* the last ACK left nothing to send or to wait for */

	/* ACKs have run ahead of the bandwidth by so much since then. */
	uint64_t ack_epoch_at;
	double ack_epoch_bytes;
};

/* Call it once the sender has its window and its round-trip time. */
void bbr_init(struct tcp_sender *sender, uint64_t now);

/* Call it before new data is sent with none outstanding. */
void bbr_start_flight(struct tcp_sender *sender, uint64_t now);

/* Sets the window and the pace, after an ACK. */
void bbr_take_delivery(struct tcp_sender *sender, const struct delivery *delivery);
