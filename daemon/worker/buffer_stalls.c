/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/buffer_stalls.h"

#include "daemon/worker/buffer_rules.h"

#define MAX_ON_HEAP (4 * MIB)
#define SHORTAGE_CHECK_PERIOD (50 * MILLISECOND)

static enum claim_verdict verdict_on_first(struct buffer_waiters *waiters)
{
	if (!buffer_waiters_exist(waiters))
		return GRANTED;

	const struct buffer_waiter *waiter = first_waiter(waiters);

	return judge(waiter->user, waiter->claim, parties_to(waiter->user, waiter->claim));
}

static bool somebody_waits_because(struct worker *worker, enum claim_verdict verdict)
{
	list_for_each(struct buffer_waiters, waiters, &worker->buffers.waiting, in_worker) {
		if (verdict_on_first(waiters) == verdict)
			return true;
	}
	return false;
}

/* Whether somebody waits for what any stalled host may be holding. */
static bool pool_starves(struct worker *worker)
{
	for (size_t i = 0; i < ARRAY_SIZE(worker->buffers.for_pool); i++) {
		if (buffer_waiters_exist(&worker->buffers.for_pool[i]))
			return true;
	}
	return somebody_waits_because(worker, DEVICE_IS_OVERBOOKED);
}

static bool host_starves(const struct buffer_user *user)
{
	struct buffer_accounts *hosts = &user->worker->buffers.hosts;

	return verdict_on_first(&buffer_account_find(hosts, user->host)->waiters) == HOST_IS_FULL ||
	       verdict_on_first(&buffer_account_find(hosts, user->host | 1)->waiters) ==
		       HOST_IS_FULL;
}

static bool somebody_waits(struct worker *worker)
{
	if (!list_is_empty(&worker->buffers.waiting))
		return true;
	list_for_each(struct buffer_user, user, &worker->buffers.users, in_worker) {
		if (!list_is_empty(&user->waiters))
			return true;
	}
	return false;
}

static void reclaim_if_short(struct loop_timer *timer)
{
	struct worker *worker = container_of(timer, struct worker, buffers.shortage);
	bool is_low = worker->pool.free_bytes < worker->pool.size / 8 * 5;
	bool all_starve = pool_starves(worker);
	size_t on_heap = 0;

	if (!somebody_waits(worker))
		return;
	loop_timer_set(&worker->loop, timer, worker->loop.now + SHORTAGE_CHECK_PERIOD);
	pause_watch_check(&worker->buffers.pauses, worker->loop.now, SHORTAGE_CHECK_PERIOD);
	/* A wait for a device can last for ever, and each walk of the users holds up the others. */
	if (!is_low && !all_starve && !somebody_waits_because(worker, HOST_IS_FULL))
		return;
	list_for_each(struct buffer_user, user, &worker->buffers.users, in_worker)
		on_heap += user->on_heap;
	list_for_each(struct buffer_user, user, &worker->buffers.users, in_worker) {
		if (!user->held && !(all_starve && user->may_refer))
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

void buffer_stalls_init(struct worker *worker)
{
	loop_timer_init(&worker->buffers.shortage, reclaim_if_short);
}

void buffer_stalls_watch(struct worker *worker)
{
	if (worker->buffers.shortage.deadline == NEVER) {
		pause_watch_start(&worker->buffers.pauses, worker->loop.now);
		loop_timer_set(&worker->loop, &worker->buffers.shortage,
			       worker->loop.now + SHORTAGE_CHECK_PERIOD);
	}
}
