/* SPDX-License-Identifier: BSD-3-Clause */
/* A token bucket that spreads a sender's window over its round trip. */
#pragma once

#include <stdint.h>

struct pacer {
	uint64_t wake_at; /* when what it held back may go, or NEVER */
	uint64_t filled_at;
	double tokens; /* in bytes */
};

/* Adds the tokens that `rate`, in bytes a nanosecond, has earned. Call it before the next two. */
void pacer_fill(struct pacer *pacer, double rate, uint32_t segment_size, uint64_t now);

/* How much of `wanted` may go now. If nothing may, it sets `wake_at`. */
uint32_t pacer_allowance(struct pacer *pacer, double rate, uint32_t segment_size, uint32_t wanted);

static inline void pacer_take(struct pacer *pacer, uint32_t length)
{
	pacer->tokens = pacer->tokens > length ? pacer->tokens - length : 0;
}
