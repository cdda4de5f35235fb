/* SPDX-License-Identifier: BSD-3-Clause */
/* Histogram buckets whose width grows with the value: `precision` bits are kept below its highest.
 */
#pragma once

#include <stdint.h>

static inline unsigned log_bucket(uint64_t value, unsigned precision)
{
	unsigned shift = 63 - __builtin_clzll(value | 1U << precision) - precision;

	return (shift << precision) + (value >> shift);
}

/* The largest value in a bucket. */
static inline uint64_t log_bucket_end(unsigned bucket, unsigned precision)
{
	unsigned shift = bucket < 2U << precision ? 0 : (bucket >> precision) - 1;

	return ((uint64_t)(bucket - (shift << precision) + 1) << shift) - 1;
}
