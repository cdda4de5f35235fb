/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/latency.h"

#include "nvmfx/log_bucket.h"

void latency_record(struct latency_sampler *sampler, uint64_t nanoseconds)
{
	uint64_t value = MIN(nanoseconds, (1ULL << LATENCY_RANGE_BITS) - 1);

	counter_add(&sampler->buckets[log_bucket(value, LATENCY_PRECISION)], 1);
}

void latency_read(const struct latency_sampler *sampler, struct latency_counts *counts)
{
	for (unsigned i = 0; i < LATENCY_BUCKETS; i++)
		counts->buckets[i] = counter_read(&sampler->buckets[i]);
}

uint64_t latency_percentile(const struct latency_counts *earlier,
			    const struct latency_counts *later, double percent)
{
	uint64_t total = 0, seen = 0;

	for (unsigned i = 0; i < LATENCY_BUCKETS; i++)
		total += later->buckets[i] - earlier->buckets[i];
	for (unsigned i = 0; total && i < LATENCY_BUCKETS; i++) {
		seen += later->buckets[i] - earlier->buckets[i];
		if ((double)seen * 100 >= (double)total * percent)
			return MAX(log_bucket_end(i, LATENCY_PRECISION), 1);
	}
	return 0;
}
