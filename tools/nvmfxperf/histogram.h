/* SPDX-License-Identifier: BSD-3-Clause */
/* Latencies in nanoseconds, in buckets less than 1% wide. The mean and the maximum are exact. */
#pragma once

#include "nvmfx/log_bucket.h"
#include "nvmfx/util.h"

#define HISTOGRAM_PRECISION 7 /* bits kept below a value's highest */
#define HISTOGRAM_BUCKETS ((64 - HISTOGRAM_PRECISION + 1) << HISTOGRAM_PRECISION)

struct histogram {
	uint64_t count, sum, max;
	uint64_t buckets[HISTOGRAM_BUCKETS];
};

static inline void histogram_add(struct histogram *histogram, uint64_t value)
{
	histogram->buckets[log_bucket(value, HISTOGRAM_PRECISION)]++;
	histogram->count++;
	histogram->sum += value;
	histogram->max = MAX(histogram->max, value);
}

void histogram_merge(struct histogram *total, const struct histogram *part);

/* The least value that `percent` of all do not exceed, rounded up to its bucket's end. */
uint64_t histogram_percentile(const struct histogram *histogram, double percent);
