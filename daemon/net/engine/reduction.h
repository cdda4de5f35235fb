/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The answer to congestion: one reduction for each window of data, whether losses or ECN marks
 * report it. Proportional rate reduction (RFC 6937) spreads it over that window's round trip.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct tcp_sender;

/* While it is active, the congestion window is what is in flight plus what may be sent now. */
struct reduction {
	bool is_active;
	bool owes_cwr; /* on the next new data, if the flow has ECN */
	uint32_t end;  /* of the window of data that the last one answered */
	uint32_t window_before;
	uint32_t flight;	  /* RecoverFS */
	uint64_t delivered, sent; /* prr_delivered, prr_out */
};

/* Returns false if this window of data has had its reduction. */
bool reduction_is_due(const struct tcp_sender *sender);

void reduction_start_for_loss(struct tcp_sender *sender);
void reduction_start_for_marks(struct tcp_sender *sender, double marked_share);

/* Sets what may be sent after `delivered` more bytes have arrived, or ends the reduction. */
void reduction_advance(struct tcp_sender *sender, uint32_t delivered);

/* Goes to the reduced window at once, if a reduction is active. */
void reduction_finish(struct tcp_sender *sender);
