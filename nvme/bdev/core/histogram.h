/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A device's latencies in nanoseconds, in the buckets of SPDK's histograms: each power of two is a
 * range of 2^granularity buckets. Each worker counts in a copy of its own.
 */
#pragma once

#include "nvme/support/error.h"
#include "nvmfx/util.h"

#define HISTOGRAM_MAX_GRANULARITY 16
#define HISTOGRAM_MAX_BUCKETS 65536

struct histogram_shape {
	uint32_t granularity, min_range, max_range;
};

/* free() frees it. */
struct bdev_histogram {
	struct histogram_shape shape;
	uint32_t kinds; /* a bit for each kind of command that counts, as its user numbers them */
	unsigned worker_count;
	size_t stride;
	counter_t buckets[];
};

/* The ranges that cover the times from `shortest` to just under `longest`. */
int histogram_shape_init(struct histogram_shape *shape, uint32_t granularity, uint64_t shortest,
			 uint64_t longest, struct error *error);

static inline size_t histogram_bucket_count(const struct histogram_shape *shape)
{
	return (size_t)(shape->max_range - shape->min_range + 1) << shape->granularity;
}

/* NULL without memory. */
struct bdev_histogram *histogram_create(const struct histogram_shape *shape, uint32_t kinds,
					unsigned worker_count);

/* On that worker. A time outside the ranges counts in the first or the last bucket. */
void histogram_add(struct bdev_histogram *histogram, unsigned worker, uint64_t time);

/* Before any worker counts: starts a bucket at an earlier daemon's sum. */
void histogram_preset(struct bdev_histogram *histogram, size_t bucket, uint64_t count);

/* On any thread: the sum of all workers. */
uint64_t histogram_read(const struct bdev_histogram *histogram, size_t bucket);
