/* SPDX-License-Identifier: BSD-3-Clause */
/* Comparing sequence numbers and timestamps, which wrap. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline bool seq_before(uint32_t first, uint32_t second)
{
	return (int32_t)(first - second) < 0;
}

static inline bool seq_after(uint32_t first, uint32_t second)
{
	return seq_before(second, first);
}

static inline uint32_t seq_min(uint32_t first, uint32_t second)
{
	return seq_before(first, second) ? first : second;
}

static inline uint32_t seq_max(uint32_t first, uint32_t second)
{
	return seq_before(first, second) ? second : first;
}

/* How far `end` lies past `start`; 0 if it does not. */
static inline uint32_t seq_distance(uint32_t start, uint32_t end)
{
	return seq_before(start, end) ? end - start : 0;
}

/* Whether `seq` is one of `first` to `last`, both included. */
static inline bool seq_within(uint32_t seq, uint32_t first, uint32_t last)
{
	return seq - first <= last - first;
}
