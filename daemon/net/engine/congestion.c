/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/engine/congestion.h"

#include "nvme/support/clock.h"
#include "nvmfx/util.h"

#include <math.h>

#define INITIAL_SEGMENTS 10
#define MIN_SEGMENTS 2
#define MAX_WINDOW (1U << 30)
#define CUBIC_C 0.4 /* segments per second cubed */
#define CUBIC_BETA 0.7
#define CUBIC_ALPHA (3 * (1 - CUBIC_BETA) / (1 + CUBIC_BETA))
#define MAX_GROWTH_PER_RTT 1.5

void congestion_init(struct congestion *congestion, uint32_t segments, uint32_t segment_size)
{
	uint64_t window = (uint64_t)(segments ? segments : INITIAL_SEGMENTS) * segment_size;

	*congestion = (struct congestion){
		.window = MIN(window, MAX_WINDOW),
		.threshold = MAX_WINDOW,
		.segment_size = segment_size,
	};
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
	window = MIN(MAX(window, congestion->reno_window), MAX_WINDOW);
	congestion->window = (uint32_t)window;
	congestion->fraction = window - congestion->window;
}

void congestion_grow(struct congestion *congestion, uint32_t delivered, uint64_t rtt, uint64_t now)
{
	if (congestion->window < congestion->threshold) {
		uint32_t step = MIN(delivered, congestion->threshold - congestion->window);

		congestion->window += step;
		delivered -= step;
	}
	if (!delivered)
		return;
	if (congestion->reno_window == 0)
		start_curve(congestion, now);
	follow_curve(congestion, delivered, rtt, now);
}

void congestion_reduce(struct congestion *congestion)
{
	double window = congestion->window;

	/* Fast convergence: a loss below the last W_max suggests a new flow, so leave it room. */
	congestion->w_max = window < congestion->w_max ? window * (1 + CUBIC_BETA) / 2 : window;
	congestion->threshold =
		MAX((uint32_t)(window * CUBIC_BETA), MIN_SEGMENTS * congestion->segment_size);
	congestion->window = congestion->threshold;
	congestion->reno_window = 0;
}

void congestion_collapse(struct congestion *congestion)
{
	congestion->window = congestion->segment_size;
	congestion->w_max = 0;
	congestion->reno_window = 0;
}
