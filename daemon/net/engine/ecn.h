/* SPDX-License-Identifier: BSD-3-Clause */
/* Explicit congestion notification (RFC 3168) and DCTCP's use of it (RFC 8257), in both roles. */
#pragma once

#include "daemon/net/engine/frame.h"

#define ECN_MAX_ECHO_CHANGES 16

struct tcp_engine;

struct tcp_ecn {
	bool echoes; /* ACKs carry ECE */
	/* Where that changed in bytes not yet acknowledged. The receiver has their count. */
	uint32_t echo_changes[ECN_MAX_ECHO_CHANGES];

	/* DCTCP's estimate of the share of our bytes that are marked. */
	double alpha;
	uint32_t window_end, bytes_acknowledged, bytes_marked;
};

void ecn_init(struct tcp_engine *engine);

/* Takes the signals of an accepted segment, before the sender and the receiver see it. */
void ecn_take(struct tcp_engine *engine, const struct segment *segment);

/* Sets ECT, ECE and CWR on a segment that acknowledges all that has arrived. */
void ecn_mark(struct tcp_engine *engine, struct segment_header *header, bool has_new_data);

/* Fills in an ACK for the bytes before the oldest change of the echo, which must exist. */
void ecn_acknowledge_before_change(struct tcp_engine *engine, struct segment_header *header);
