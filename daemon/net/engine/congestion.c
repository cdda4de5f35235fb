/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/engine/congestion.h"

#include "nvme/support/clock.h"
#include "nvmfx/util.h"

#include <math.h>
#include <string.h>

#define INITIAL_SEGMENTS 10
#define MIN_SEGMENTS 2
#define RENO_BETA 0.5
#define CUBIC_C 0.4 /* segments per second cubed */
#define CUBIC_BETA 0.7
#define CUBIC_ALPHA (3 * (1 - CUBIC_BETA) / (1 + CUBIC_BETA))
#define MAX_GROWTH_PER_RTT 1.5

bool congestion_control_find(const char *name, enum congestion_control *control)
{
	if (!strcmp(name, "cubic"))
		*control = CONGESTION_CUBIC;
	else if (!strcmp(name, "dctcp"))
		*control = CONGESTION_DCTCP;
	else if (!strcmp(name, "bbr"))
		*control = CONGESTION_BBR;
	/* The second is what DCTCP becomes with a peer that has no ECN. */
	else if (!strcmp(name, "reno") || !strcmp(name, "dctcp-reno"))
		*control = CONGESTION_RENO;
	else
		return false;
	return true;
}

static uint32_t in_bytes(uint32_t segments, uint32_t segment_size)
{
	return MIN((uint64_t)segments * segment_size, CONGESTION_MAX_WINDOW);
}

void congestion_init(struct congestion *congestion, enum congestion_control control,
		     uint32_t window, uint32_t threshold, uint32_t segment_size)
{
	*congestion = (struct congestion){
		.window = in_bytes(window ?: INITIAL_SEGMENTS, segment_size),
		.threshold = in_bytes(threshold ?: UINT32_MAX, segment_size),
		.max_window = CONGESTION_MAX_WINDOW,
		.segment_size = segment_size,
		.control = control,
	};
}

void congestion_clamp(struct congestion *congestion, uint32_t segments)
{
	congestion->max_window = in_bytes(MAX(segments, MIN_SEGMENTS), congestion->segment_size);
	congestion->window = MIN(congestion->window, congestion->max_window);
}

/*
 * Any room in the window is good for a segment. So a window of four and a bit would send five,
 * and take more than its share beside Linux, which counts whole segments.
 */
static uint32_t whole_segments(const struct congestion *congestion, double window)
{
	return (uint32_t)lround(window) / congestion->segment_size * congestion->segment_size;
}

static void set_window(struct congestion *congestion, double window)
{
	window = MIN(window, congestion->max_window);
	congestion->window = MAX(whole_segments(congestion, window), congestion->segment_size);
	congestion->fraction = window - congestion->window;
}

static void start_curve(struct congestion *congestion, uint64_t now)
{
	double window = congestion->window;

	congestion->w_max = MAX(congestion->w_max, window);
	congestion->k_seconds =
		cbrt((congestion->w_max - window) / (CUBIC_C * congestion->segment_size));
	congestion->seconds = 0;
	congestion->reno_window = window;
	congestion->grown_at = now;
}

static void follow_curve(struct congestion *congestion, uint32_t delivered, uint64_t rtt,
			 uint64_t now)
{
	double window = congestion->window, share = MIN(delivered / window, 1.0);

	/* A longer gap means that the application had too little to send. */
	congestion->seconds += (double)MIN(now - congestion->grown_at, 2 * rtt) / SECOND;
	congestion->grown_at = now;

	double ahead = congestion->seconds + (double)rtt / SECOND - congestion->k_seconds;
	double target =
		congestion->w_max + CUBIC_C * congestion->segment_size * ahead * ahead * ahead;
	double alpha = congestion->reno_window < congestion->w_max ? CUBIC_ALPHA : 1;

	target = MIN(MAX(target, window), MAX_GROWTH_PER_RTT * window);
	congestion->reno_window += alpha * congestion->segment_size * share;
	window += congestion->fraction + (target - window) * share;
	set_window(congestion, MAX(window, congestion->reno_window));
}

/* One segment for each window that is delivered. */
static void grow_linearly(struct congestion *congestion, uint32_t delivered)
{
	double window = congestion->window, share = MIN(delivered / window, 1.0);

	set_window(congestion, window + congestion->fraction + congestion->segment_size * share);
}

void congestion_grow(struct congestion *congestion, uint32_t delivered, uint64_t rtt, uint64_t now)
{
	if (congestion->window < congestion->threshold) {
		uint32_t step = MIN(delivered, congestion->threshold - congestion->window);

		congestion->window = MIN(congestion->window + step, congestion->max_window);
		delivered -= step;
	}
	if (!delivered)
		return;
	if (congestion->control != CONGESTION_CUBIC) {
		grow_linearly(congestion, delivered);
		return;
	}
	if (congestion->reno_window == 0)
		start_curve(congestion, now);
	follow_curve(congestion, delivered, rtt, now);
}

static void reduce_to(struct congestion *congestion, double window)
{
	window = MIN(window, CONGESTION_MAX_WINDOW - 1);
	congestion->threshold =
		MAX(whole_segments(congestion, window), MIN_SEGMENTS * congestion->segment_size);
	congestion->window = congestion->threshold;
	congestion->reno_window = congestion->fraction = 0;
}

void congestion_reduce(struct congestion *congestion)
{
	static const double betas[] = {[CONGESTION_CUBIC] = CUBIC_BETA,
				       [CONGESTION_RENO] = RENO_BETA,
				       [CONGESTION_DCTCP] = RENO_BETA,
				       [CONGESTION_BBR] = 1};
	double window = congestion->window;

	/* Fast convergence: a loss below the last W_max suggests a new flow, so leave it room. */
	congestion->w_max = window < congestion->w_max ? window * (1 + CUBIC_BETA) / 2 : window;
	window *= betas[congestion->control];
	/* To the nearest segment, or CUBIC would halve a window of four. */
	if (congestion->control == CONGESTION_CUBIC)
		window += congestion->segment_size / 2.0;
	reduce_to(congestion, window);
}

void congestion_reduce_for_marks(struct congestion *congestion, double marked_share)
{
	if (congestion->control != CONGESTION_DCTCP) {
		congestion_reduce(congestion);
		return;
	}

	/* Linux cuts by whole segments. An exact cut loses small windows their share beside it. */
	uint32_t segments = congestion->window / congestion->segment_size;

	segments -= (uint32_t)(segments * marked_share / 2);
	reduce_to(congestion, segments * congestion->segment_size);
}

void congestion_deepen_reduction(struct congestion *congestion, uint32_t window_before)
{
	if (congestion->control == CONGESTION_DCTCP)
		reduce_to(congestion, window_before * RENO_BETA);
}

void congestion_collapse(struct congestion *congestion)
{
	congestion->window = congestion->segment_size;
	congestion->w_max = 0;
	congestion->reno_window = 0;
}
