/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/buffer_waiters.h"

#include "daemon/worker/buffer_stalls.h"

#define TURN_BUDGET 64 /* waiters in one pass */
#define INPUT_TURNS_PER_SHARE 32

/* NULL stands for the user's own list. */
static struct buffer_waiters *waiters_after(enum claim_verdict verdict,
					    const struct buffer_user *user,
					    struct buffer_claim claim, struct parties parties)
{
	if (verdict == POOL_IS_LOW || verdict == POOL_IS_FRAGMENTED)
		return pool_waiters(user->worker, claim);
	if (verdict == USER_IS_FULL)
		return NULL;
	if (verdict == READS_ARE_FULL)
		return &parties.reads->waiters;
	return verdict <= PASS_IS_FULL ? &parties.host->waiters : &parties.device->waiters;
}

/* What cannot wait for long passes the others. */
struct buffer_waiters *buffer_waiters_ahead(const struct buffer_user *user,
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

static void list_waiters(struct worker *worker, struct buffer_waiters *waiters)
{
	if (!list_is_linked(&waiters->in_worker))
		list_append(&worker->buffers.waiting, &waiters->in_worker);
}

/* A waiter that is there already keeps its place. */
static void wait_at(struct buffer_waiter *waiter, struct buffer_waiters *waiters, bool is_newcomer)
{
	struct worker *worker = waiter->user->worker;

	buffer_stalls_watch(worker);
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

/* A wait for the next pass is no shortage. */
static void note_refusal(struct buffer_waiter *waiter, enum claim_verdict verdict)
{
	struct worker *worker = waiter->user->worker;

	if (verdict == PASS_IS_FULL) {
		loop_task_schedule(&worker->loop, &worker->buffers.serve);
	} else if (verdict != GRANTED && !waiter->is_counted) {
		waiter->is_counted = true;
		counter_add(&worker->counters.buffer_waits, 1);
	}
}

void buffer_waiter_wait(struct buffer_waiter *waiter, struct buffer_claim claim,
			struct parties parties, enum claim_verdict verdict)
{
	struct buffer_user *user = waiter->user;
	struct worker *worker = user->worker;
	struct buffer_waiters *waiters = verdict == GRANTED
						 ? buffer_waiters_ahead(user, claim, parties)
						 : waiters_after(verdict, user, claim, parties);

	if (verdict == POOL_IS_FRAGMENTED)
		waiters->met_fragmentation = true;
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
}

void buffer_waiter_wait_for_pool(struct buffer_waiter *waiter, uint32_t size)
{
	waiter->claim = (struct buffer_claim){.size = size, .purpose = BUFFER_FOR_PARTNER};
	wait_at(waiter, pool_waiters(waiter->user->worker, waiter->claim), false);
	waiter->waits_at->met_fragmentation = true;
}

/*
 * A turn of input costs several system calls and a segment each way, however little it reads. So it
 * waits until a full device has room for many capsules. The device has enough to do meanwhile.
 */
static bool has_room_for_turn(const struct buffer_waiter *waiter,
			      const struct buffer_account *device)
{
	const struct buffer_pool *pool = &waiter->user->worker->pool;
	size_t share = share_of(pool, pool->free_bytes);

	return waiter->claim.purpose != BUFFER_FOR_INPUT || waiter->waits_at != &device->waiters ||
	       device->held + share / INPUT_TURNS_PER_SHARE <= share;
}

/* Returns false if the first waiter has to stay where it is. */
static bool take_turn(struct buffer_waiters *waiters)
{
	bool is_newcomer = buffer_waiters_next(waiters) == &waiters->newcomers;
	struct buffer_waiter *waiter = first_waiter(waiters);
	struct parties parties = parties_to(waiter->user, waiter->claim);
	enum claim_verdict verdict = judge(waiter->user, waiter->claim, parties);
	struct buffer_waiters *next = waiters_after(verdict, waiter->user, waiter->claim, parties);

	note_refusal(waiter, verdict);
	if (verdict == GRANTED ? !has_room_for_turn(waiter, parties.device) : next == waiters)
		return false;
	waiters->newcomer_went_last = is_newcomer;
	list_remove(&waiter->in_waiters);
	if (verdict != GRANTED) {
		wait_at(waiter, next, is_newcomer);
		return true;
	}
	waiters->met_fragmentation = false;
	waiter->retry(waiter);
	return !waiters->met_fragmentation;
}

void buffer_waiters_serve(struct loop_task *task)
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
		while (buffer_waiters_exist(waiters) && turns < TURN_BUDGET && take_turn(waiters))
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

void buffer_user_wake(struct buffer_user *user)
{
	struct worker *worker = user->worker;
	struct buffer_waiters *waiters =
		&buffer_account_find(&worker->buffers.hosts, user->host)->waiters;

	list_for_each(struct buffer_waiter, waiter, &user->waiters, in_waiters)
		waiter->waits_at = waiters;
	list_move_all(&waiters->backlog, &user->waiters);
	list_waiters(worker, waiters);
}
