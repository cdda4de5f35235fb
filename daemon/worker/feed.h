/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A feed carries records from the workers to one reader, in the order of their times. Each worker
 * has a ring of its own, so it takes no lock and never waits: a record that does not fit is dropped
 * and counted.
 */
#pragma once

#include "nvmfx/util.h"

#include <stdatomic.h>

struct feed_record {
	uint64_t time; /* of clock_now() */
	uint32_t length;
	uint32_t worker;
	uint8_t bytes[]; /* aligned to 16 */
};

struct feed_ring {
	_Alignas(CACHE_LINE) _Atomic uint64_t head;
	uint64_t reserved_head;
	counter_t dropped;
	uint8_t *bytes;

	_Alignas(CACHE_LINE) _Atomic uint64_t tail;
	uint64_t read_tail; /* past the records that the reader still uses */
};

struct feed {
	struct feed_ring *rings;
	unsigned ring_count;
	size_t ring_size;

	uint64_t batch_time;
	size_t batch_room;
};

/* `ring_size` is a power of two. Returns -ENOMEM or 0. The rings stay out of core files. */
int feed_init(struct feed *feed, unsigned worker_count, size_t ring_size);
void feed_destroy(struct feed *feed);

/*
 * On the worker with this index. Returns room for a record, which feed_commit() then publishes, or
 * NULL if the record is dropped.
 */
void *feed_reserve(struct feed *feed, unsigned worker, size_t length);
void feed_commit(struct feed *feed, unsigned worker);

/* The reader takes records in batches of about `size` bytes. They last until the batch ends. */
void feed_begin_batch(struct feed *feed, size_t size);
const struct feed_record *feed_next(struct feed *feed); /* NULL at the batch's end */
void feed_end_batch(struct feed *feed);

/* Within a batch: skips all records that there are. */
void feed_discard(struct feed *feed);

bool feed_is_empty(const struct feed *feed);
uint64_t feed_dropped(const struct feed *feed);

static inline uint64_t feed_dropped_by(const struct feed *feed, unsigned worker)
{
	return counter_read(&feed->rings[worker].dropped);
}
