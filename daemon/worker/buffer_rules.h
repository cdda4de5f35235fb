/* SPDX-License-Identifier: BSD-3-Clause */
/* Decides whether a claim on a worker's pool is granted. Internal; buffers.h has the design. */
#pragma once

#include "daemon/worker/buffers.h"

#define SMALL_SHARE (128 * KIB)
#define LAST_SHARE (16 * KIB)

/* A lone host gets more, since each pass ends in a send, and large sends cost less for a byte. */
#define SHARED_PASS_BUDGET (256 * KIB)
#define LONE_PASS_BUDGET (2 * MIB)

enum claim_verdict {
	GRANTED,
	POOL_IS_LOW,
	POOL_IS_FRAGMENTED, /* it was granted, but no free block is large enough */
	USER_IS_FULL,
	HOST_IS_FULL,
	PASS_IS_FULL,
	READS_ARE_FULL,
	DEVICE_IS_FULL,
	DEVICE_IS_OVERBOOKED, /* by hosts that have yet to send their data */
};

struct parties {
	struct buffer_account *host, *device;
	struct buffer_account *reads; /* NULL for a write */
};

static inline bool is_input(enum buffer_purpose purpose)
{
	return purpose >= BUFFER_FOR_INPUT;
}

static ALWAYS_INLINE struct parties parties_to(const struct buffer_user *user,
					       struct buffer_claim claim)
{
	struct worker_buffers *buffers = &user->worker->buffers;

	return (struct parties){
		buffer_account_find(&buffers->hosts, user->host | is_input(claim.purpose)),
		buffer_account_find(&buffers->devices, claim.device | is_input(claim.purpose)),
		claim.purpose == BUFFER_FOR_ANSWER
			? buffer_account_find_pair(&buffers->reads, user->host, claim.device)
			: NULL,
	};
}

/* What each party may hold, if `left` bytes stay free. */
static inline size_t share_of(const struct buffer_pool *pool, size_t left)
{
	if (likely(left >= pool->size / 2))
		return pool->size / 4;
	if (left >= pool->size / 4)
		return pool->size / 32;
	return left >= pool->size / 16 ? SMALL_SHARE : LAST_SHARE;
}

/* Large buffers leave room for small ones, and those for what others wait for. */
static inline size_t must_stay_free(const struct buffer_pool *pool, enum buffer_purpose purpose,
				    size_t size)
{
	if (purpose == BUFFER_FOR_PARTNER)
		return 0;
	if (purpose == BUFFER_FOR_URGENT_INPUT)
		return pool->size / 128;
	if (size <= LAST_SHARE)
		return pool->size / 64;
	return pool->size / (size <= SMALL_SHARE ? 16 : 4);
}

static inline struct buffer_waiters *pool_waiters(struct worker *worker, struct buffer_claim claim)
{
	return &worker->buffers.for_pool[claim.purpose > BUFFER_FOR_INPUT ? 0
					 : claim.size <= LAST_SHARE	  ? 1
					 : claim.size <= SMALL_SHARE	  ? 2
									  : 3];
}

static inline bool large_claim_waits(struct worker *worker)
{
	return buffer_waiters_exist(
		pool_waiters(worker, (struct buffer_claim){.size = BUFFER_MAX_SIZE}));
}

static inline bool exceeds(size_t used, size_t size, size_t limit)
{
	return used + size > limit && used;
}

/* The time alone would not do, since a coarse clock may be the same in two passes. */
static inline uint64_t this_pass(const struct worker *worker)
{
	return worker->loop.now + worker->buffers.rounds;
}

static inline size_t started_in_this_pass(const struct worker *worker,
					  const struct buffer_account *host)
{
	return host->pass == this_pass(worker) ? host->started : 0;
}

/* The usual case: the claim is so far from every limit that judge() would grant it. */
static ALWAYS_INLINE bool is_far_from_limits(const struct worker *worker, struct buffer_claim claim,
					     struct parties parties)
{
	const struct buffer_pool *pool = &worker->pool;
	size_t size = buffer_footprint(claim.size), half_share = pool->size / 8;

	if (pool->free_bytes < size + pool->size / 2 || parties.host->total + size > half_share ||
	    parties.device->total + size > 2 * half_share)
		return false;

	size_t started = started_in_this_pass(worker, parties.host) + size;

	return is_input(claim.purpose) || likely(started <= SHARED_PASS_BUDGET) ||
	       started <= worker_pass_budget(worker);
}

static ALWAYS_INLINE enum claim_verdict judge(const struct buffer_user *user,
					      struct buffer_claim claim, struct parties parties)
{
	const struct worker *worker = user->worker;
	const struct buffer_pool *pool = &worker->pool;
	const struct buffer_account *host = parties.host, *device = parties.device;
	size_t size = buffer_footprint(claim.size), left = pool->free_bytes - size;

	if (unlikely(pool->free_bytes < size + pool->size / 4) &&
	    pool->free_bytes < size + must_stay_free(pool, claim.purpose, size))
		return POOL_IS_LOW;

	size_t share = share_of(pool, left);
	/* What one party holds may all pass to the other, which then must not have everything. */
	size_t most = pool->size / 8 * 5;

	/* Small claims would otherwise take each byte that comes back, and it would wait for ever.
	 */
	if (unlikely(large_claim_waits(user->worker)) && size <= SMALL_SHARE)
		share = MIN(share, SMALL_SHARE);
	if (unlikely(claim.purpose > BUFFER_FOR_INPUT)) {
		size_t overdraft = pool->size / 8 * 3;

		return claim.purpose == BUFFER_FOR_PARTNER ||
				       !exceeds(device->held, size,
						left >= overdraft ? overdraft : share)
			       ? GRANTED
			       : DEVICE_IS_FULL;
	}
	if (!is_input(claim.purpose)) {
		if (unlikely(host->held + size > share / 2) && user->held > user->held_input)
			return USER_IS_FULL;
		if (unlikely(exceeds(started_in_this_pass(worker, host), size,
				     worker_pass_budget(worker))))
			return PASS_IS_FULL;
	}
	if (unlikely(exceeds(host->held, size, share) || host->total + size > most))
		return HOST_IS_FULL;
	if (parties.reads && unlikely(host->held + parties.reads->total + size > share / 4 * 3) &&
	    exceeds(parties.reads->total, size, SMALL_SHARE))
		return READS_ARE_FULL;
	if (unlikely(exceeds(device->held, size, share)))
		return DEVICE_IS_FULL;
	return unlikely(device->total + size > most) ? DEVICE_IS_OVERBOOKED : GRANTED;
}

static inline struct buffer_waiter *first_waiter(struct buffer_waiters *waiters)
{
	return list_first(buffer_waiters_next(waiters), struct buffer_waiter, in_waiters);
}
