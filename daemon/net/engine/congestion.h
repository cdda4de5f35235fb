/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Congestion control: slow start, and then CUBIC (RFC 9438), Reno (RFC 5681) or DCTCP (RFC 8257).
 * Windows are in bytes.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define CONGESTION_MAX_WINDOW (1U << 30)

enum congestion_control {
	CONGESTION_CUBIC,
	CONGESTION_RENO,
	CONGESTION_DCTCP,
	CONGESTION_BBR, /* bbr.c sets its window */
};

struct congestion {
	uint32_t window, threshold;
	uint32_t max_window; /* that it may grow to */
	uint32_t segment_size;
	enum congestion_control control;

	/* The curve that CUBIC's window follows since its last reduction. */
	double w_max;	    /* the window before that reduction */
	double k_seconds;   /* K: when the curve returns to it */
	double seconds;	    /* t, which runs only while the window is in use */
	double reno_window; /* W_est; 0 until the curve starts */
	double fraction;    /* growth of less than a segment */
	uint64_t grown_at;
};

/* Finds a congestion control by Linux's name for it. */
bool congestion_control_find(const char *name, enum congestion_control *control);

/* `window` and `threshold` are in segments, and 0 if unknown. */
void congestion_init(struct congestion *congestion, enum congestion_control control,
		     uint32_t window, uint32_t threshold, uint32_t segment_size);

/* Bounds the window to so many segments. */
void congestion_clamp(struct congestion *congestion, uint32_t segments);

/* Such a flow is paced. BBR counts as one from its start. */
static inline bool congestion_was_met(const struct congestion *congestion)
{
	return congestion->threshold < CONGESTION_MAX_WINDOW;
}

/* Call it for bytes that were delivered while the window limited the sender. */
void congestion_grow(struct congestion *congestion, uint32_t delivered, uint64_t rtt, uint64_t now);

/* Call it on a loss, once per round trip. */
void congestion_reduce(struct congestion *congestion);

/* The same for ECN marks. Only DCTCP heeds how many there are. */
void congestion_reduce_for_marks(struct congestion *congestion, double marked_share);

/* For a loss in a round trip in which marks have already reduced `window_before`. */
void congestion_deepen_reduction(struct congestion *congestion, uint32_t window_before);

/* Restarts from one segment. Call it on a timeout, after congestion_reduce(). */
void congestion_collapse(struct congestion *congestion);
