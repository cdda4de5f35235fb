/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/engine/pacer.h"

#include "nvme/support/clock.h"
#include "nvmfx/util.h"

#define BURST_TIME (50 * MICROSECOND) /* a sleeping thread cannot be woken more exactly */
#define MIN_BURST_SEGMENTS 2
#define MAX_LATENESS MILLISECOND

static double burst_size(double rate, uint32_t segment_size)
{
	return MAX(rate * BURST_TIME, MIN_BURST_SEGMENTS * segment_size);
}

void pacer_fill(struct pacer *pacer, double rate, uint32_t segment_size, uint64_t now)
{
	/* A busy worker serves its timers late, which must not lower the rate. */
	uint64_t lateness = MIN(now - MIN(now, pacer->wake_at), MAX_LATENESS);

	pacer->wake_at = NEVER;
	if (now <= pacer->filled_at)
		return;
	pacer->tokens = MIN(pacer->tokens + rate * (double)(now - pacer->filled_at),
			    burst_size(rate, segment_size) + rate * (double)lateness);
	pacer->filled_at = now;
}

uint32_t pacer_allowance(struct pacer *pacer, double rate, uint32_t segment_size, uint32_t wanted)
{
	/* Waiting for a whole burst keeps super-frames large. */
	double missing = MIN(wanted, burst_size(rate, segment_size)) - pacer->tokens;

	if (missing <= 0)
		return (uint32_t)MIN(wanted, pacer->tokens);
	pacer->wake_at = pacer->filled_at + (uint64_t)(missing / rate) + 1;
	return 0;
}
