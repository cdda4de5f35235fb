/* SPDX-License-Identifier: BSD-3-Clause */
/* When long work, such as a copy, may take its next step. Times are in nanoseconds. */
#pragma once

#include "nvme/support/clock.h"
#include "nvmfx/util.h"

/* While hosts are busy, the work has the devices for one part in this many of the time. */
#define PACE_SHARE 6
/* So that one slow step does not stop the work for long. */
#define PACE_MAX_REST SECOND
/* A late start is made up for, by up to this much. */
#define PACE_MAX_CREDIT (20 * MILLISECOND)

/* Starts zeroed. */
struct pace {
	uint64_t rate_allows_at, hosts_allow_at;
};

/* For a step that moved `bytes`. `max_rate` is in bytes a second, and 0 for none. */
static inline void pace_charge(struct pace *pace, uint64_t bytes, uint64_t max_rate, uint64_t now)
{
	uint64_t start = MAX(pace->rate_allows_at, time_since(PACE_MAX_CREDIT, now));

	pace->rate_allows_at = max_rate ? start + bytes * SECOND / max_rate : 0;
}

/* For a step that began at `started_at` and has just ended, while hosts used the same devices. */
static inline void pace_yield(struct pace *pace, uint64_t started_at, uint64_t now)
{
	pace->hosts_allow_at =
		now + MIN(time_since(started_at, now) * (PACE_SHARE - 1), PACE_MAX_REST);
}

static inline uint64_t pace_next_step_at(const struct pace *pace)
{
	return MAX(pace->rate_allows_at, pace->hosts_allow_at);
}
