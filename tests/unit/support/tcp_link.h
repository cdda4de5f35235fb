/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Two TCP engines that exchange real frames over a simulated link, in simulated time. All chance
 * comes from the seed. A transfer fails the test unless both streams arrive whole and both close.
 */
#pragma once

#include "daemon/net/engine/engine.h"
#include "nvme/support/clock.h"

/* Chances are in thousandths. */
struct tcp_link_plan {
	uint64_t seed;
	uint32_t bytes[2];   /* that each side sends */
	uint32_t round_size; /* if set, sides take turns: each sends so much, and awaits as much */
	bool trickles;	     /* it is queued in pieces of any size */

	bool ipv6, sack, timestamps, super_frames;
	bool ecn;
	enum congestion_control control;
	uint32_t rto_min_us;
	uint8_t vlan_count, scale;
	uint32_t mss, buffer_size;

	uint64_t delay;		/* one way */
	uint64_t byte_time;	/* at the bottleneck */
	uint64_t max_queueing;	/* what would wait longer for it is dropped; 0 for no limit */
	uint64_t mark_queueing; /* what would wait longer is marked if it can be; 0 for never */
	uint64_t reorder_delay; /* the most that a frame is held back */
	/* At first, and for so long, the bottleneck is slower. */
	uint64_t slow_time, slow_byte_time;
	unsigned loss, duplication, reordering, corruption; /* per frame */
	unsigned keep_whole;				    /* per super-frame */
	unsigned pausing;				    /* per delivery to the reader */
	unsigned stalling, moving; /* per batch: not being scheduled; export and import */
};

struct tcp_link_result {
	uint64_t duration; /* until the last byte was read */
	uint64_t payload_sent, payload_dropped;
	uint64_t total_queueing, frames; /* of the first side */
	uint64_t bare_acks, zero_windows, moves;
	struct tcp_counters counters;
};

struct tcp_link_result tcp_link_transfer(const struct tcp_link_plan *plan);

/* A number below `bound`, from a seeded sequence. */
uint64_t tcp_link_random(uint64_t *state, uint64_t bound);
