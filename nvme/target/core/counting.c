/* SPDX-License-Identifier: BSD-3-Clause */
/* The workers' side of the statistics. */
#include "nvme/target/core/counting.h"

#include "nvme/bdev/core/histogram.h"
#include "nvme/support/cache_lines.h"
#include "nvme/support/clock.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/statistics.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/target.h"

static inline uint64_t coarse_now(struct coarse_clock *clock)
{
	if (unlikely(clock->uses_left-- == 0 || clock->reading < *clock->pass_time)) {
		clock->reading = clock_now();
		clock->uses_left = COMPLETIONS_PER_CLOCK_READING - 1;
	}
	return clock->reading;
}

__attribute__((cold, noinline)) static struct io_counters *allocate_counters(io_counters_slot *slot)
{
	struct io_counters *counters = cache_lines_alloc_zeroed(sizeof(*counters));

	/* Release: the control thread sees the zeros before the pointer. */
	if (counters)
		atomic_store_explicit(slot, counters, memory_order_release);
	return counters;
}

/* NULL without memory: the command then goes uncounted. */
static inline struct io_counters *counters_in(io_counters_slot *slot)
{
	return atomic_load_explicit(slot, memory_order_relaxed) ?: allocate_counters(slot);
}

static inline void counter_raise_to(counter_t *counter, uint64_t value)
{
	if (unlikely(value > counter_read(counter)))
		counter_add(counter, value - counter_read(counter));
}

static inline unsigned latency_bucket(uint64_t time)
{
	uint64_t widths = (time - (time != 0)) / IO_FIRST_BUCKET_END;

	return MIN(63 - __builtin_clzll(widths << 1 | 1), IO_LATENCY_BUCKETS - 1);
}

static inline void add_success(struct io_kind_counters *counters, uint64_t bytes, uint64_t time,
			       unsigned bucket)
{
	counter_add(&counters->bytes, bytes);
	counter_add(&counters->total_time, time);
	counter_add(&counters->latency_buckets[bucket], 1);
}

/* As in SPDK, the time is that from when the command has its buffer and its data. */
__attribute__((cold, noinline)) static void
add_to_histogram(const struct target_request *request, const struct bdev *bdev, enum io_kind kind)
{
	struct bdev_histogram *histogram = bdev->histogram;
	uint64_t start =
		request->admitted_at + request->waited[WAIT_NETWORK] + request->waited[WAIT_BUFFER];

	if (histogram && histogram->kinds & 1U << kind)
		histogram_add(histogram, request->queue->thread->index,
			      time_since(start, clock_now()));
}

void count_success(const struct target_request *request, struct target_namespace *namespace,
		   enum io_kind kind, uint64_t bytes)
{
	struct target_queue *queue = request->queue;
	struct target_thread *thread = queue->thread;
	uint64_t now = coarse_now(&thread->clock);
	uint64_t time = now - MIN(request->admitted_at, now);
	unsigned bucket = latency_bucket(time), worker = thread->index;
	struct io_counters *of_host = counters_in(&queue->counted_host->counters[worker]);
	struct io_counters *of_namespace =
		likely(namespace) ? counters_in(&namespace_state(namespace)->counters[worker])
				  : NULL;

	counter_add(&queue->successes, 1);
	counter_add(&queue->success_time, time);
	if (likely(of_host))
		add_success(&of_host->kinds[kind], bytes, time, bucket);
	if (likely(of_namespace)) {
		counter_raise_to(&of_namespace->kinds[kind].longest_time, time);
		counter_raise_to(&of_namespace->kinds[kind].inverted_shortest_time, ~time);
		add_success(&of_namespace->kinds[kind], bytes, time, bucket);
		if (unlikely(atomic_load_explicit(&namespace->bdev->histogram,
						  memory_order_relaxed)))
			add_to_histogram(request, namespace->bdev, kind);
	}
}

enum io_kind io_kind_of(uint8_t opcode)
{
	switch (opcode) {
	case nvme_cmd_read:
		return IO_READ;
	case nvme_cmd_write:
		return IO_WRITE;
	case nvme_cmd_flush:
		return IO_FLUSH;
	case nvme_cmd_write_zeroes:
		return IO_WRITE_ZEROES;
	case nvme_cmd_dsm:
		return IO_DEALLOCATE;
	case nvme_cmd_compare:
		return IO_COMPARE;
	case nvme_cmd_copy:
		return IO_COPY;
	default:
		return IO_UNKNOWN;
	}
}

static void add_error(io_counters_slot *slot, enum io_kind kind, bool is_media_error)
{
	struct io_counters *counters = counters_in(slot);

	if (!counters)
		return;
	counter_add(&counters->errors[kind], 1);
	counter_add(&counters->media_errors, is_media_error);
}

void count_error(const struct target_request *request, nvme_status_t status)
{
	const struct target_queue *queue = request->queue;
	enum io_kind kind = io_kind_of(request->sqe.opcode);
	bool is_media_error = (status >> NVME_SCT_SHIFT & NVME_SCT_MASK) == NVME_SCT_MEDIA &&
			      status != STATUS_COMPARE_FAILED;
	/*
	 * A media error comes from a backend, so `namespace` is valid. It is also the only way to
	 * tell which namespace failed in a Flush of all.
	 */
	struct target_namespace *namespace =
		is_media_error ? request->namespace
			       : queue_find_namespace(queue, request->sqe.nsid);

	add_error(&queue->counted_host->counters[queue->thread->index], kind, is_media_error);
	if (namespace && kind != IO_UNKNOWN)
		add_error(&namespace_state(namespace)->counters[queue->thread->index], kind,
			  is_media_error);
}

static void add_throttled(io_counters_slot *slot, uint64_t time)
{
	struct io_counters *counters = counters_in(slot);

	if (!counters)
		return;
	counter_add(&counters->throttled_commands, 1);
	counter_add(&counters->throttled_time, time);
}

void count_throttled(const struct target_request *request, uint64_t time)
{
	const struct target_queue *queue = request->queue;
	struct namespace_state *state = request_find_namespace(request);

	add_throttled(&queue->counted_host->counters[queue->thread->index], time);
	if (state)
		add_throttled(&state->counters[queue->thread->index], time);
}
