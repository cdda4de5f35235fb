/* SPDX-License-Identifier: BSD-3-Clause */
/* Monotonic time, in nanoseconds everywhere. */
#pragma once

#include <stdint.h>
#include <time.h>

#define MICROSECOND ((uint64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

/* Never negative, though the two readings may be those of different threads' passes. */
static inline uint64_t time_since(uint64_t start, uint64_t now)
{
	return now > start ? now - start : 0;
}

static inline uint64_t clock_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}
