/* SPDX-License-Identifier: BSD-3-Clause */
/* Congestion control: slow start and CUBIC (RFC 9438). Windows are in bytes. */
#pragma once

#include <stdint.h>

struct congestion {
	uint32_t window, threshold;
	uint32_t segment_size;

	/* The curve that the window follows since its last reduction. */
	double w_max;	    /* W_max */
	double k_seconds;   /* K */
	double seconds;	    /* t, which runs only while the window is in use */
	double reno_window; /* W_est; 0 until the curve starts */
	double fraction;    /* growth of less than a byte */
	uint64_t grown_at;
};

void congestion_init(struct congestion *congestion, uint32_t segments, uint32_t segment_size);

/* For bytes that were delivered while the window was what held the sender back. */
void congestion_grow(struct congestion *congestion, uint32_t delivered, uint64_t rtt, uint64_t now);

/* For a loss, once per round trip. */
void congestion_reduce(struct congestion *congestion);

/* For a timeout, after congestion_reduce(): starts over from one segment. */
void congestion_collapse(struct congestion *congestion);
