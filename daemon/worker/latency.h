/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How long a worker's commands stay in the target. Reading the clock for each would cost a
 * noticeable share of a fast command, so a busy worker times only some.
 */
#pragma once

#include "nvme/support/clock.h"
#include "nvmfx/util.h"

#define LATENCY_SAMPLE_EVERY 31 /* prime, so that it does not keep step with a host's batches */
#define LATENCY_PRECISION 3   /* bits kept below a value's highest: buckets are 12% wide at most */
#define LATENCY_RANGE_BITS 36 /* 68 seconds */
#define LATENCY_BUCKETS ((LATENCY_RANGE_BITS - LATENCY_PRECISION + 1) << LATENCY_PRECISION)

struct latency_sampler {
	unsigned skipped;
	uint64_t last_sampled;
	counter_t buckets[LATENCY_BUCKETS];
};

struct latency_counts {
	uint64_t buckets[LATENCY_BUCKETS];
};

void latency_record(struct latency_sampler *sampler, uint64_t nanoseconds);

/* For a command that started at `start` and ends now. */
static inline void latency_sample(struct latency_sampler *sampler, uint64_t start)
{
	if (likely(++sampler->skipped < LATENCY_SAMPLE_EVERY &&
		   start < sampler->last_sampled + MILLISECOND))
		return;
	sampler->skipped = 0;
	sampler->last_sampled = clock_now();
	latency_record(sampler, sampler->last_sampled - start);
}

/* From any thread. */
void latency_read(const struct latency_sampler *sampler, struct latency_counts *counts);

/* Of the samples between two readings, rounded up to a bucket's end. 0 if there were none. */
uint64_t latency_percentile(const struct latency_counts *earlier,
			    const struct latency_counts *later, double percent);
