/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeps overlapping writes and copies of one mirror apart, whichever workers they are on.
 *
 * There is a bit for each 4 KiB, in a table that repeats every GiB. So a small write costs two
 * atomic instructions, and neighbours do not wait for each other. Bits are taken in the table's
 * order and kept while waiting, so there is no deadlock, and a long range is not starved.
 */
#pragma once

#include "nvmfx/util.h"

#include <stdatomic.h>

#define RANGE_LOCK_UNIT_SHIFT 12
#define RANGE_LOCK_BITS (1U << 18)
#define RANGE_LOCK_MAX_SIZE (64 * MIB)

struct range_locks {
	_Alignas(CACHE_LINE) _Atomic uint64_t words[RANGE_LOCK_BITS / 64];
};

struct range_lock {
	uint32_t first, count, held;
};

/* In bytes. `size` is not 0, and at most RANGE_LOCK_MAX_SIZE. */
static inline struct range_lock range_lock_for(uint64_t offset, uint64_t size)
{
	uint64_t first = offset >> RANGE_LOCK_UNIT_SHIFT;
	uint64_t last = (offset + size - 1) >> RANGE_LOCK_UNIT_SHIFT;

	return (struct range_lock){.first = first % RANGE_LOCK_BITS, .count = last - first + 1};
}

struct lock_run {
	uint32_t word, count;
	uint64_t bits;
};

/* The lock's bits from its `from`th to its `end`th, as far as they lie in one word. */
static inline struct lock_run range_lock_run(const struct range_lock *lock, uint32_t from,
					     uint32_t end)
{
	uint32_t wrapped = MAX(lock->first + lock->count, RANGE_LOCK_BITS) - RANGE_LOCK_BITS;
	uint32_t bit = lock->first + from - wrapped;

	if (unlikely(from < wrapped)) {
		bit = from;
		end = MIN(end, wrapped);
	}

	uint32_t count = MIN(64 - bit % 64, end - from);

	return (struct lock_run){bit / 64, count, UINT64_MAX >> (64 - count) << bit % 64};
}

/* Takes as much as is free. Repeat it until it returns true, or release the lock. */
static inline bool range_lock_try(struct range_locks *locks, struct range_lock *lock)
{
	while (lock->held < lock->count) {
		struct lock_run run = range_lock_run(lock, lock->held, lock->count);
		_Atomic uint64_t *word = &locks->words[run.word];
		uint64_t old = atomic_load_explicit(word, memory_order_relaxed);
		uint64_t busy = old & run.bits;

		if (unlikely(busy)) {
			run.bits &= (busy & -busy) - 1;
			run.count = __builtin_popcountll(run.bits);
			if (!run.count)
				return false;
		}
		if (atomic_compare_exchange_weak(word, &old, old | run.bits))
			lock->held += run.count;
	}
	return true;
}

static inline void range_lock_release(struct range_locks *locks, struct range_lock *lock)
{
	for (uint32_t from = 0; from < lock->held;) {
		struct lock_run run = range_lock_run(lock, from, lock->held);

		locks->words[run.word] &= ~run.bits;
		from += run.count;
	}
	lock->held = 0;
}
