/* SPDX-License-Identifier: BSD-3-Clause */
/* Our timestamp clock: milliseconds, at an offset that carries on from the previous owner's. */
#pragma once

#include "nvme/support/clock.h"

static inline uint32_t timestamp_at(uint32_t offset, uint64_t now)
{
	return offset + (uint32_t)(now / MILLISECOND);
}

/* The last time at which the clock showed `echo`, or NEVER if it cannot have shown that. */
static inline uint64_t timestamp_latest_time(uint32_t offset, uint32_t echo, uint64_t now)
{
	uint64_t tick = now / MILLISECOND;
	uint32_t age = timestamp_at(offset, now) - echo;

	if (!echo || age > INT32_MAX || age > tick)
		return NEVER;
	return (tick - age + 1) * MILLISECOND - 1;
}
