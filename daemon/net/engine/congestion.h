/* SPDX-License-Identifier: BSD-3-Clause */
/* Congestion control: slow start and CUBIC (RFC 9438). Windows are in bytes. */
#pragma once

#include <stdint.h>

struct congestion {
	uint32_t window, threshold;
	uint32_t segment_size;

	/* The curve that the window follows since its last reduction. */
	double w_max;	    /* the window before that reduction */
	double k_seconds;   /* K: when the curve returns to it */
	double seconds;	    /* t, which runs only while the window is in use */
	double reno_window; /* W_est; 0 until the curve starts */
	double fraction;    /* growth of less than a byte */
	uint64_t grown_at;
};

void congestion_init(struct congestion *congestion, uint32_t segments, uint32_t segment_size);

/* Call it for bytes that were delivered while the window limited the sender. */
void congestion_grow(struct congestion *congestion, uint32_t delivered, uint64_t rtt, uint64_t now);

/* Call it on a loss, once per round trip. */
void congestion_reduce(struct congestion *congestion);

/* Restarts from one segment. Call it on a timeout, after congestion_reduce(). */
void congestion_collapse(struct congestion *congestion);
