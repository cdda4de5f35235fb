/* SPDX-License-Identifier: BSD-3-Clause */
/* Adds up the time for which something was so. A zeroed one is stopped. */
#pragma once

#include "nvme/support/clock.h"

struct stopwatch {
	uint64_t earlier_time;
	uint64_t started_at; /* 0 while it is stopped */
};

static inline uint64_t stopwatch_read(const struct stopwatch *watch, uint64_t now)
{
	return watch->earlier_time + (watch->started_at ? time_since(watch->started_at, now) : 0);
}

/* Either may be repeated. */
static inline void stopwatch_start(struct stopwatch *watch, uint64_t now)
{
	watch->started_at = watch->started_at ?: now;
}

static inline void stopwatch_stop(struct stopwatch *watch, uint64_t now)
{
	watch->earlier_time = stopwatch_read(watch, now);
	watch->started_at = 0;
}
