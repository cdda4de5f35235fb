/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/feed.h"

#include "nvme/support/cache_lines.h"
#include "nvme/support/clock.h"
#include "nvme/support/undumped.h"

#include <errno.h>
#include <sys/mman.h>

/* In place of a length: a record is never split, so the next one is at the ring's start. */
#define SKIP_TO_START UINT32_MAX

int feed_init(struct feed *feed, unsigned worker_count, size_t ring_size)
{
	struct feed_ring *rings = cache_lines_alloc_zeroed(worker_count * sizeof(*rings));
	uint8_t *bytes = rings ? undumped_map(worker_count * ring_size, MAP_NORESERVE) : NULL;

	if (!bytes) {
		free(rings);
		return -ENOMEM;
	}
	*feed = (struct feed){.rings = rings, .ring_count = worker_count, .ring_size = ring_size};
	for (unsigned i = 0; i < worker_count; i++)
		rings[i].bytes = bytes + i * ring_size;
	return 0;
}

void feed_destroy(struct feed *feed)
{
	munmap(feed->rings[0].bytes, feed->ring_count * feed->ring_size);
	free(feed->rings);
}

static size_t record_size(size_t length)
{
	return align_up(sizeof(struct feed_record) + length, sizeof(struct feed_record));
}

static struct feed_record *record_at(const struct feed *feed, const struct feed_ring *ring,
				     uint64_t position)
{
	return (struct feed_record *)(ring->bytes + (position & (feed->ring_size - 1)));
}

void *feed_reserve(struct feed *feed, unsigned worker, size_t length)
{
	struct feed_ring *ring = &feed->rings[worker];
	uint64_t head = atomic_load_explicit(&ring->head, memory_order_relaxed);
	uint64_t next_start = align_up(head, feed->ring_size);
	uint64_t start = head + record_size(length) > next_start ? next_start : head;
	uint64_t end = start + record_size(length);

	/* Orders the reader's last use of these bytes before our writes to them. */
	if (end - atomic_load_explicit(&ring->tail, memory_order_acquire) > feed->ring_size) {
		counter_add(&ring->dropped, 1);
		return NULL;
	}
	if (start != head)
		record_at(feed, ring, head)->length = SKIP_TO_START;

	struct feed_record *record = record_at(feed, ring, start);

	*record = (struct feed_record){.time = clock_now(), .length = length, .worker = worker};
	ring->reserved_head = end;
	return record->bytes;
}

void feed_commit(struct feed *feed, unsigned worker)
{
	struct feed_ring *ring = &feed->rings[worker];

	/* Orders the record's bytes before the reader's sight of it. */
	atomic_store_explicit(&ring->head, ring->reserved_head, memory_order_release);
}

void feed_begin_batch(struct feed *feed, size_t size)
{
	feed->batch_time = clock_now();
	feed->batch_room = size;
}

static const struct feed_record *oldest_of(const struct feed *feed, struct feed_ring *ring)
{
	if (ring->read_tail == atomic_load_explicit(&ring->head, memory_order_acquire))
		return NULL;
	if (record_at(feed, ring, ring->read_tail)->length == SKIP_TO_START)
		ring->read_tail = align_up(ring->read_tail, feed->ring_size);
	return record_at(feed, ring, ring->read_tail);
}

const struct feed_record *feed_next(struct feed *feed)
{
	const struct feed_record *oldest = NULL;

	for (unsigned i = 0; i < feed->ring_count; i++) {
		const struct feed_record *record = oldest_of(feed, &feed->rings[i]);

		if (record && (!oldest || record->time < oldest->time))
			oldest = record;
	}
	/*
	 * A record that is newer than the batch may follow one that we have just missed in another
	 * ring, as when a flow moves.
	 */
	if (!oldest || oldest->time > feed->batch_time || !feed->batch_room)
		return NULL;
	feed->rings[oldest->worker].read_tail += record_size(oldest->length);
	feed->batch_room -= MIN(feed->batch_room, record_size(oldest->length));
	return oldest;
}

void feed_end_batch(struct feed *feed)
{
	for (unsigned i = 0; i < feed->ring_count; i++)
		atomic_store_explicit(&feed->rings[i].tail, feed->rings[i].read_tail,
				      memory_order_release);
}

void feed_discard(struct feed *feed)
{
	for (unsigned i = 0; i < feed->ring_count; i++)
		feed->rings[i].read_tail = atomic_load(&feed->rings[i].head);
}

bool feed_is_empty(const struct feed *feed)
{
	for (unsigned i = 0; i < feed->ring_count; i++)
		if (feed->rings[i].read_tail != atomic_load(&feed->rings[i].head))
			return false;
	return true;
}

uint64_t feed_dropped(const struct feed *feed)
{
	uint64_t dropped = 0;

	for (unsigned i = 0; i < feed->ring_count; i++)
		dropped += feed_dropped_by(feed, i);
	return dropped;
}
