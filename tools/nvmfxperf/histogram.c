/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/nvmfxperf/histogram.h"

void histogram_merge(struct histogram *total, const struct histogram *part)
{
	total->count += part->count;
	total->sum += part->sum;
	total->max = MAX(total->max, part->max);
	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
		total->buckets[i] += part->buckets[i];
}

uint64_t histogram_percentile(const struct histogram *histogram, double percent)
{
	uint64_t seen = 0;

	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
		seen += histogram->buckets[i];
		if ((double)seen * 100 >= percent * (double)histogram->count)
			return MIN(log_bucket_end(i, HISTOGRAM_PRECISION), histogram->max);
	}
	return histogram->max;
}
