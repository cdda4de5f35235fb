/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/core/histogram.h"

#include "nvmfx/log_bucket.h"

#include <errno.h>
#include <stdlib.h>

/* Before and after each worker's buckets, so that they share no cache line. */
#define GAP (CACHE_LINE / sizeof(counter_t))

int histogram_shape_init(struct histogram_shape *shape, uint32_t granularity, uint64_t shortest,
			 uint64_t longest, struct error *error)
{
	if (granularity > HISTOGRAM_MAX_GRANULARITY)
		return error_set(error, -EINVAL, "granularity: give at most %d",
				 HISTOGRAM_MAX_GRANULARITY);
	if (shortest >= longest)
		return error_set(error, -EINVAL, "min_nsec must be less than max_nsec");
	*shape = (struct histogram_shape){
		.granularity = granularity,
		.min_range = log_bucket(shortest, granularity) >> granularity,
		.max_range = log_bucket(longest - 1, granularity) >> granularity,
	};
	if (histogram_bucket_count(shape) > HISTOGRAM_MAX_BUCKETS)
		return error_set(
			error, -EINVAL,
			"that makes %zu buckets, and the limit is %d; lower granularity, or "
			"give min_nsec and max_nsec",
			histogram_bucket_count(shape), HISTOGRAM_MAX_BUCKETS);
	return 0;
}

struct bdev_histogram *histogram_create(const struct histogram_shape *shape, uint32_t kinds,
					unsigned worker_count)
{
	size_t stride = histogram_bucket_count(shape) + GAP;
	struct bdev_histogram *histogram =
		calloc(1, sizeof(*histogram) + (GAP + worker_count * stride) * sizeof(counter_t));

	if (histogram)
		*histogram = (struct bdev_histogram){*shape, kinds, worker_count, stride};
	return histogram;
}

void histogram_add(struct bdev_histogram *histogram, unsigned worker, uint64_t time)
{
	const struct histogram_shape *shape = &histogram->shape;
	size_t first = (size_t)shape->min_range << shape->granularity;
	size_t bucket = MAX(log_bucket(time, shape->granularity), first) - first;

	bucket = MIN(bucket, histogram_bucket_count(shape) - 1);
	counter_add(&histogram->buckets[GAP + worker * histogram->stride + bucket], 1);
}

void histogram_preset(struct bdev_histogram *histogram, size_t bucket, uint64_t count)
{
	counter_add(&histogram->buckets[GAP + bucket], count);
}

uint64_t histogram_read(const struct bdev_histogram *histogram, size_t bucket)
{
	uint64_t count = 0;

	for (unsigned worker = 0; worker < histogram->worker_count; worker++)
		count += counter_read(
			&histogram->buckets[GAP + worker * histogram->stride + bucket]);
	return count;
}
