/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/buffers.h"

#include <errno.h>
#include <stdlib.h>

#define SMALL_SHARE (128 * KIB)
#define LAST_SHARE (16 * KIB)

/* A lone host gets more, since each pass ends in a send, and large sends cost less for a byte. */
#define SHARED_PASS_BUDGET (256 * KIB)
#define LONE_PASS_BUDGET (2 * MIB)
#define NEIGHBOUR_MEMORY SECOND

#define TURN_BUDGET 64 /* waiters in one pass */
#define MAX_ON_HEAP (4 * MIB)
#define SHORTAGE_CHECK_PERIOD (50 * MILLISECOND)

/* One for each page, of which a buffer uses its first. It belongs to whoever has the buffer. */
struct buffer_charge {
	struct buffer_account *host;   /* NULL if it is uncharged */
	struct buffer_account *device; /* NULL once a read has its answer */
	struct buffer_account *holder; /* one of those */
	struct buffer_account *reads;  /* NULL unless it is for a read that has no answer yet */
	uint32_t size;
	bool is_held_by_user, is_for_input;
};

static struct worker *owner_of(struct worker *worker, const void *buffer)
{
	if (likely(buffer_pool_owns(&worker->pool, buffer)))
		return worker;
	return &worker->siblings[((const uint8_t *)buffer - worker->siblings[0].pool.base) /
				 WORKER_POOL_SIZE];
}

static struct buffer_charge *charge_of(const struct worker *owner, const void *buffer)
{
	return &owner->buffers.charges[(size_t)((const uint8_t *)buffer - owner->pool.base) /
				       BUFFER_PAGE_SIZE];
}

/* The rules. */

enum verdict {
	GRANTED,
	POOL_IS_LOW,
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

static bool is_input(enum buffer_purpose purpose)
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
			? buffer_account_find(&buffers->reads, (user->host << 20) + claim.device)
			: NULL,
	};
}

/* What each party may hold, if `left` bytes stay free. */
static size_t share_of(const struct buffer_pool *pool, size_t left)
{
	if (likely(left >= pool->size / 2))
		return pool->size / 4;
	if (left >= pool->size / 4)
		return pool->size / 32;
	return left >= pool->size / 16 ? SMALL_SHARE : LAST_SHARE;
}

/* Large buffers leave room for small ones, and those for what others wait for. */
static size_t must_stay_free(const struct buffer_pool *pool, enum buffer_purpose purpose,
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

static bool exceeds(size_t used, size_t size, size_t limit)
{
	return used + size > limit && used;
}

size_t worker_pass_budget(const struct worker *worker)
{
	return worker->loop.now < worker->buffers.is_shared_until ? SHARED_PASS_BUDGET
								  : LONE_PASS_BUDGET;
}

/* The time alone would not do, since a coarse clock may be the same in two passes. */
static uint64_t this_pass(const struct worker *worker)
{
	return worker->loop.now + worker->buffers.rounds;
}

static ALWAYS_INLINE enum verdict judge(const struct buffer_user *user, struct buffer_claim claim,
					struct parties parties)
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
		if (host->pass == this_pass(worker) &&
		    unlikely(exceeds(host->started, size, worker_pass_budget(worker))))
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

/* Waiting. */

static struct buffer_waiters *pool_waiters(struct worker *worker, struct buffer_claim claim)
{
	return &worker->buffers.for_pool[claim.purpose > BUFFER_FOR_INPUT ? 0
					 : claim.size <= LAST_SHARE	  ? 1
					 : claim.size <= SMALL_SHARE	  ? 2
									  : 3];
}

/* NULL stands for the user's own list. */
static struct buffer_waiters *waiters_after(enum verdict verdict, const struct buffer_user *user,
					    struct buffer_claim claim, struct parties parties)
{
	if (verdict == POOL_IS_LOW)
		return pool_waiters(user->worker, claim);
	if (verdict == USER_IS_FULL)
		return NULL;
	if (verdict == READS_ARE_FULL)
		return &parties.reads->waiters;
	return verdict <= PASS_IS_FULL ? &parties.host->waiters : &parties.device->waiters;
}

/* Where others came first, or NULL. What cannot wait for long passes them. */
static struct buffer_waiters *waiters_ahead(const struct buffer_user *user,
					    struct buffer_claim claim, struct parties parties)
{
	struct buffer_waiters *const all[] = {
		&parties.host->waiters, parties.reads ? &parties.reads->waiters : NULL,
		&parties.device->waiters, pool_waiters(user->worker, claim)};

	if (user->worker->buffers.is_serving || claim.purpose > BUFFER_FOR_INPUT)
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
		if (all[i] && buffer_waiters_exist(all[i]))
			return all[i];
	}
	return NULL;
}

static void wake_waiters(struct worker *worker)
{
	if (unlikely(!list_is_empty(&worker->buffers.waiting)))
		loop_task_schedule(&worker->loop, &worker->buffers.serve);
}

static void list_waiters(struct worker *worker, struct buffer_waiters *waiters)
{
	if (!list_is_linked(&waiters->in_worker))
		list_append(&worker->buffers.waiting, &waiters->in_worker);
}

/* A waiter that is there already keeps its place. */
static void wait_at(struct buffer_waiter *waiter, struct buffer_waiters *waiters, bool is_newcomer)
{
	struct worker *worker = waiter->user->worker;

	if (worker->buffers.shortage.deadline == NEVER) {
		pause_watch_start(&worker->buffers.pauses, worker->loop.now);
		loop_timer_set(&worker->loop, &worker->buffers.shortage,
			       worker->loop.now + SHORTAGE_CHECK_PERIOD);
	}
	if (buffer_waiter_is_waiting(waiter) && waiter->waits_at == waiters)
		return;
	buffer_waiter_cancel(waiter);
	waiter->waits_at = waiters;
	if (!waiters) {
		list_append(&waiter->user->waiters, &waiter->in_waiters);
		return;
	}
	/* Urgent input may be granted where other input is not, so it must not wait behind that. */
	if (waiter->claim.purpose == BUFFER_FOR_URGENT_INPUT) {
		list_prepend(&waiters->newcomers, &waiter->in_waiters);
		waiters->newcomer_went_last = false;
	} else {
		list_append(is_newcomer ? &waiters->newcomers : &waiters->backlog,
			    &waiter->in_waiters);
	}
	list_waiters(worker, waiters);
}

void buffer_waiter_init(struct buffer_waiter *waiter, struct buffer_user *user,
			void (*retry)(struct buffer_waiter *waiter))
{
	*waiter = (struct buffer_waiter){.user = user, .retry = retry};
	list_init(&waiter->in_waiters);
}

void buffer_waiter_cancel(struct buffer_waiter *waiter)
{
	if (!buffer_waiter_is_waiting(waiter))
		return;
	list_remove(&waiter->in_waiters);
	wake_waiters(waiter->user->worker); /* the next may need less */
}

static struct buffer_waiter *first_waiter(struct buffer_waiters *waiters)
{
	return list_first(buffer_waiters_next(waiters), struct buffer_waiter, in_waiters);
}

/* A wait for the next pass is no shortage. */
static void note_refusal(struct buffer_waiter *waiter, enum verdict verdict)
{
	struct worker *worker = waiter->user->worker;

	if (verdict == PASS_IS_FULL) {
		loop_task_schedule(&worker->loop, &worker->buffers.serve);
	} else if (verdict != GRANTED && !waiter->is_counted) {
		waiter->is_counted = true;
		counter_add(&worker->counters.buffer_waits, 1);
	}
}

/* Returns false if the first waiter has to stay where it is. */
static bool take_turn(struct worker *worker, struct buffer_waiters *waiters)
{
	bool is_newcomer = buffer_waiters_next(waiters) == &waiters->newcomers;
	struct buffer_waiter *waiter = first_waiter(waiters);
	struct parties parties = parties_to(waiter->user, waiter->claim);
	enum verdict verdict = judge(waiter->user, waiter->claim, parties);
	struct buffer_waiters *next = waiters_after(verdict, waiter->user, waiter->claim, parties);

	note_refusal(waiter, verdict);
	if (verdict != GRANTED && next == waiters)
		return false;
	waiters->newcomer_went_last = is_newcomer;
	list_remove(&waiter->in_waiters);
	if (verdict != GRANTED) {
		wait_at(waiter, next, is_newcomer);
		return true;
	}
	worker->buffers.is_fragmented = false;
	waiter->retry(waiter);
	return !worker->buffers.is_fragmented;
}

static void serve_waiters(struct loop_task *task)
{
	struct worker *worker = container_of(task, struct worker, buffers.serve);
	struct worker_buffers *buffers = &worker->buffers;
	unsigned turns = 0;
	struct list unserved;

	list_init(&unserved);
	list_move_all(&unserved, &buffers->waiting);
	buffers->rounds++;
	buffers->is_serving = true;
	while (!list_is_empty(&unserved) && turns < TURN_BUDGET) {
		struct buffer_waiters *waiters =
			container_of(list_take_first(&unserved), struct buffer_waiters, in_worker);

		list_append(&buffers->waiting, &waiters->in_worker);
		while (buffer_waiters_exist(waiters) && turns < TURN_BUDGET &&
		       take_turn(worker, waiters))
			turns++;
		if (!buffer_waiters_exist(waiters))
			list_remove(&waiters->in_worker);
	}
	buffers->is_serving = false;
	if (turns == TURN_BUDGET)
		loop_task_schedule(&worker->loop, task);
	list_move_all(&unserved, &buffers->waiting);
	list_move_all(&buffers->waiting, &unserved);
}

/* Stalls. */

static enum verdict verdict_on_first(struct buffer_waiters *waiters)
{
	if (!buffer_waiters_exist(waiters))
		return GRANTED;

	const struct buffer_waiter *waiter = first_waiter(waiters);

	return judge(waiter->user, waiter->claim, parties_to(waiter->user, waiter->claim));
}

/* Whether somebody waits for what any stalled host may be holding. */
static bool pool_starves(struct worker *worker)
{
	for (size_t i = 0; i < ARRAY_SIZE(worker->buffers.for_pool); i++) {
		if (buffer_waiters_exist(&worker->buffers.for_pool[i]))
			return true;
	}
	list_for_each(struct buffer_waiters, waiters, &worker->buffers.waiting, in_worker) {
		if (verdict_on_first(waiters) == DEVICE_IS_OVERBOOKED)
			return true;
	}
	return false;
}

static bool host_starves(const struct buffer_user *user)
{
	struct buffer_accounts *hosts = &user->worker->buffers.hosts;

	return verdict_on_first(&buffer_account_find(hosts, user->host)->waiters) == HOST_IS_FULL ||
	       verdict_on_first(&buffer_account_find(hosts, user->host | 1)->waiters) ==
		       HOST_IS_FULL;
}

static void reclaim_if_short(struct loop_timer *timer)
{
	struct worker *worker = container_of(timer, struct worker, buffers.shortage);
	bool is_low = worker->pool.free_bytes < worker->pool.size / 8 * 5;
	bool all_starve = pool_starves(worker);
	bool is_short = !list_is_empty(&worker->buffers.waiting);
	size_t on_heap = 0;

	list_for_each(struct buffer_user, user, &worker->buffers.users, in_worker) {
		on_heap += user->on_heap;
		is_short |= !list_is_empty(&user->waiters);
	}
	if (!is_short)
		return;
	loop_timer_set(&worker->loop, timer, worker->loop.now + SHORTAGE_CHECK_PERIOD);
	pause_watch_check(&worker->buffers.pauses, worker->loop.now, SHORTAGE_CHECK_PERIOD);
	list_for_each(struct buffer_user, user, &worker->buffers.users, in_worker) {
		if (!user->held)
			continue;

		bool others_starve = all_starve || host_starves(user);

		if (!is_low && !others_starve)
			continue;
		on_heap -= user->on_heap;
		user->reclaim(user, on_heap + user->on_heap + user->held <= MAX_ON_HEAP,
			      others_starve);
		on_heap += user->on_heap;
	}
}

/* Workers and users. */

int worker_buffers_init(struct worker *worker)
{
	struct worker_buffers *buffers = &worker->buffers;

	list_init(&buffers->users);
	list_init(&buffers->waiting);
	for (size_t i = 0; i < ARRAY_SIZE(buffers->for_pool); i++)
		buffer_waiters_init(&buffers->for_pool[i]);
	buffer_accounts_init(&buffers->hosts);
	buffer_accounts_init(&buffers->devices);
	buffer_accounts_init(&buffers->reads);
	loop_task_init(&buffers->serve, serve_waiters);
	loop_timer_init(&buffers->shortage, reclaim_if_short);
	buffers->charges = calloc(worker->pool.size / BUFFER_PAGE_SIZE, sizeof(*buffers->charges));
	return buffers->charges ? 0 : -ENOMEM;
}

void worker_buffers_destroy(struct worker *worker)
{
	buffer_accounts_destroy(&worker->buffers.hosts);
	buffer_accounts_destroy(&worker->buffers.devices);
	buffer_accounts_destroy(&worker->buffers.reads);
	free(worker->buffers.charges);
}

void buffer_user_join(struct buffer_user *user, struct worker *worker)
{
	user->worker = worker;
	list_init(&user->waiters);
	list_append(&worker->buffers.users, &user->in_worker);
}

void buffer_user_leave(struct buffer_user *user)
{
	list_remove(&user->in_worker);
}

/* Taking. */

static void note_host(struct worker *worker, uintptr_t host)
{
	struct worker_buffers *buffers = &worker->buffers;

	if (buffers->last_host == host)
		return;
	if (buffers->last_host)
		buffers->is_shared_until = worker->loop.now + NEIGHBOUR_MEMORY;
	buffers->last_host = host;
}

static void count_start(const struct worker *worker, struct buffer_account *host, size_t size)
{
	host->started = (host->pass == this_pass(worker) ? host->started : 0) + size;
	host->pass = this_pass(worker);
}

static ALWAYS_INLINE void *take(struct buffer_user *user, struct buffer_claim claim,
				struct parties parties)
{
	struct worker *worker = user->worker;
	void *buffer = buffer_pool_get(&worker->pool, claim.size);
	uint32_t size = buffer_footprint(claim.size);
	bool is_write = claim.purpose != BUFFER_FOR_ANSWER;
	struct buffer_account *holder = is_write ? parties.host : parties.device;

	if (unlikely(!buffer))
		return NULL;
	*charge_of(worker, buffer) = (struct buffer_charge){
		parties.host, parties.device,	      holder, parties.reads, size,
		is_write,     is_input(claim.purpose)};
	parties.host->total += size;
	parties.device->total += size;
	holder->held += size;
	if (is_write)
		user->held += size;
	else
		parties.reads->total += size;
	if (is_input(claim.purpose))
		user->held_input += size;
	else
		count_start(worker, parties.host, size);
	note_host(worker, user->host);
	return buffer;
}

static void *get_or_wait(struct buffer_user *user, struct buffer_claim claim,
			 struct buffer_waiter *waiter)
{
	struct worker *worker = user->worker;
	struct parties parties = parties_to(user, claim);
	enum verdict verdict = judge(user, claim, parties);
	struct buffer_waiters *waiters = verdict == GRANTED
						 ? waiters_ahead(user, claim, parties)
						 : waiters_after(verdict, user, claim, parties);

	if (verdict == GRANTED && !waiters) {
		void *buffer = take(user, claim, parties);

		if (buffer && waiter)
			buffer_waiter_cancel(waiter);
		if (buffer)
			return buffer;
		worker->buffers.is_fragmented = true;
		verdict = POOL_IS_LOW;
		waiters = pool_waiters(worker, claim);
	}
	if (!waiter)
		return NULL;
	if (!buffer_waiter_is_waiting(waiter))
		waiter->is_counted = false;
	note_refusal(waiter, verdict);
	if (waiter->claim.purpose != claim.purpose)
		buffer_waiter_cancel(waiter);
	waiter->claim = claim;
	wait_at(waiter, waiters, !worker->buffers.is_serving && parties.host->total <= SMALL_SHARE);
	/* It may be first now, and then it hides the others from the check for stalls. */
	if (verdict == GRANTED)
		wake_waiters(worker);
	return NULL;
}

void *buffer_get(struct buffer_user *user, struct buffer_claim claim, struct buffer_waiter *waiter)
{
	struct parties parties = parties_to(user, claim);
	void *buffer;

	if (likely(list_is_empty(&user->worker->buffers.waiting) &&
		   (!waiter || !buffer_waiter_is_waiting(waiter)) &&
		   judge(user, claim, parties) == GRANTED && (buffer = take(user, claim, parties))))
		return buffer;
	return get_or_wait(user, claim, waiter);
}

void *buffer_get_uncharged(struct buffer_waiter *waiter, uint32_t size)
{
	struct worker *worker = waiter->user->worker;
	void *buffer = buffer_pool_get(&worker->pool, size);

	if (buffer) {
		*charge_of(worker, buffer) = (struct buffer_charge){0};
		return buffer;
	}
	worker->buffers.is_fragmented = true;
	waiter->claim = (struct buffer_claim){.size = size, .purpose = BUFFER_FOR_PARTNER};
	wait_at(waiter, pool_waiters(worker, waiter->claim), false);
	return NULL;
}

void buffer_move_charge(struct buffer_user *user, void *from, void *to)
{
	*charge_of(user->worker, to) = *charge_of(user->worker, from);
	*charge_of(user->worker, from) = (struct buffer_charge){0};
}

/* Passing on, and giving back. */

static void wake_users_waiters(struct buffer_user *user)
{
	struct worker *worker = user->worker;
	struct buffer_waiters *waiters =
		&buffer_account_find(&worker->buffers.hosts, user->host)->waiters;

	list_for_each(struct buffer_waiter, waiter, &user->waiters, in_waiters)
		waiter->waits_at = waiters;
	list_move_all(&waiters->backlog, &user->waiters);
	list_waiters(worker, waiters);
}

static ALWAYS_INLINE void release_from_user(struct buffer_user *user, struct buffer_charge *charge)
{
	user->held -= charge->size;
	if (charge->is_for_input)
		user->held_input -= charge->size;
	charge->is_held_by_user = false;
	if (unlikely(!list_is_empty(&user->waiters)))
		wake_users_waiters(user);
}

void buffer_pass_to_host(struct buffer_user *user, void *buffer)
{
	/*
	 * The last answer of an authentication comes with its queue from the control thread. Only
	 * the owner may touch its accounts, so that buffer keeps its charge until it is freed.
	 */
	if (unlikely(!buffer_pool_owns(&user->worker->pool, buffer)))
		return;

	struct buffer_charge *charge = charge_of(user->worker, buffer);

	charge->device->held -= charge->size;
	charge->device->total -= charge->size;
	charge->reads->total -= charge->size;
	charge->device = charge->reads = NULL;
	charge->holder = charge->host;
	charge->host->held += charge->size;
	charge->is_held_by_user = true;
	user->held += charge->size;
	wake_waiters(user->worker);
}

void buffer_pass_to_device(struct buffer_user *user, void *buffer)
{
	struct worker *owner = owner_of(user->worker, buffer);
	struct buffer_charge *charge = charge_of(owner, buffer);

	release_from_user(user, charge);
	/* Only the owner may touch its accounts. */
	if (likely(owner == user->worker)) {
		charge->host->held -= charge->size;
		charge->holder = charge->device;
		charge->device->held += charge->size;
	}
	wake_waiters(user->worker);
}

static ALWAYS_INLINE void return_to_pool(struct worker *owner, void *buffer,
					 const struct buffer_charge *charge)
{
	if (likely(charge->host)) {
		charge->holder->held -= charge->size;
		charge->host->total -= charge->size;
		if (charge->device)
			charge->device->total -= charge->size;
		if (unlikely(charge->reads))
			charge->reads->total -= charge->size;
	}
	buffer_pool_put(&owner->pool, buffer);
	wake_waiters(owner);
}

/*
 * A connection that has moved may free a buffer of another worker's pool. The message that returns
 * it is written in the buffer itself.
 */
struct remote_free {
	struct message message;
	struct worker *owner;
};

static void handle_remote_free(struct message *message)
{
	struct worker *owner = container_of(message, struct remote_free, message)->owner;

	return_to_pool(owner, message, charge_of(owner, message));
}

void buffer_put(struct buffer_user *user, void *buffer)
{
	struct worker *owner = owner_of(user->worker, buffer);
	struct buffer_charge *charge = charge_of(owner, buffer);
	struct remote_free *remote = buffer;

	if (charge->is_held_by_user)
		release_from_user(user, charge);
	if (likely(owner == user->worker)) {
		return_to_pool(owner, buffer, charge);
		return;
	}
	wake_waiters(user->worker);
	remote->owner = owner;
	worker_post(owner, &remote->message, handle_remote_free);
}
