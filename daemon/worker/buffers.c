/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/buffers.h"

#define MIN_QUOTA (128 * KIB)
#define MAX_QUOTA (4 * MIB)   /* 100 Gb/s for 300 microseconds */
#define MAX_ON_HEAP (4 * MIB) /* on the heap, for one worker */
#define SHORTAGE_CHECK_PERIOD (50 * MILLISECOND)

static void serve_waiters(struct loop_task *task)
{
	struct worker *worker = container_of(task, struct worker, serve_waiters);
	struct list waiters, unserved;

	list_init(&waiters);
	list_init(&unserved);
	list_move_all(&waiters, &worker->buffer_waiters);
	while (!list_is_empty(&waiters)) {
		struct buffer_user *user = list_first(&waiters, struct buffer_user, in_waiters);
		uint64_t grants = worker->buffer_grants;

		list_remove(&user->in_waiters);
		user->retry(user);
		/* Users that got nothing go before those that got something and still wait. */
		if (grants == worker->buffer_grants && list_is_linked(&user->in_waiters)) {
			list_remove(&user->in_waiters);
			list_append(&unserved, &user->in_waiters);
		}
	}
	list_move_all(&unserved, &worker->buffer_waiters);
	list_move_all(&worker->buffer_waiters, &unserved);
}

static void reclaim_if_short(struct loop_timer *timer)
{
	struct worker *worker = container_of(timer, struct worker, shortage);
	bool is_starving = false;
	size_t on_heap = 0;

	if (list_is_empty(&worker->buffer_waiters))
		return;
	loop_timer_set(&worker->loop, timer, worker->loop.now + SHORTAGE_CHECK_PERIOD);
	list_for_each(struct buffer_user, user, &worker->buffer_waiters, in_waiters)
		is_starving |= !user->charged;
	if (!is_starving && worker->pool.free_bytes >= worker->pool.size / 2 + MAX_QUOTA)
		return;
	list_for_each(struct buffer_user, user, &worker->buffer_users, in_worker)
		on_heap += user->on_heap;
	list_for_each(struct buffer_user, user, &worker->buffer_users, in_worker) {
		if (!user->charged && !is_starving)
			continue;
		on_heap -= user->on_heap;
		user->reclaim(user, on_heap + user->on_heap + user->charged <= MAX_ON_HEAP,
			      is_starving);
		on_heap += user->on_heap;
	}
}

void worker_buffers_init(struct worker *worker)
{
	list_init(&worker->buffer_users);
	list_init(&worker->buffer_waiters);
	loop_task_init(&worker->serve_waiters, serve_waiters);
	loop_timer_init(&worker->shortage, reclaim_if_short);
}

void buffer_user_join(struct buffer_user *user, struct worker *worker)
{
	user->worker = worker;
	list_init(&user->in_waiters);
	list_append(&worker->buffer_users, &user->in_worker);
}

void buffer_user_leave(struct buffer_user *user)
{
	list_remove(&user->in_waiters);
	list_remove(&user->in_worker);
}

void buffer_user_wait(struct buffer_user *user)
{
	struct worker *worker = user->worker;

	if (list_is_linked(&user->in_waiters))
		return;
	counter_add(&worker->counters.buffer_waits, 1);
	list_append(&worker->buffer_waiters, &user->in_waiters);
	if (worker->shortage.deadline == NEVER)
		loop_timer_set(&worker->loop, &worker->shortage,
			       worker->loop.now + SHORTAGE_CHECK_PERIOD);
}

/* The more a user would have, the more of the pool must stay free for others. */
static bool is_within_quota(const struct buffer_user *user, size_t footprint)
{
	const struct buffer_pool *pool = &user->worker->pool;
	size_t total = user->charged + footprint;

	if (total <= MIN_QUOTA)
		return pool->free_bytes >= footprint + pool->size / 8;
	if (!user->charged)
		return pool->free_bytes >= footprint + pool->size / 4;
	return total <= MAX_QUOTA && pool->free_bytes >= total + pool->size / 2;
}

void *buffer_get_over_quota(struct buffer_user *user, size_t size)
{
	void *buffer = buffer_get_uncharged(user, size);

	if (likely(buffer)) {
		user->charged += buffer_footprint(size);
		user->worker->buffer_grants++;
	}
	return buffer;
}

void *buffer_get_within_quota(struct buffer_user *user, size_t size)
{
	return is_within_quota(user, buffer_footprint(size)) ? buffer_get_over_quota(user, size)
							     : NULL;
}

static void wake_waiters(struct worker *worker)
{
	if (unlikely(!list_is_empty(&worker->buffer_waiters)))
		loop_task_schedule(&worker->loop, &worker->serve_waiters);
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

	buffer_pool_put(&owner->pool, message);
	wake_waiters(owner);
}

static void post_remote_free(struct worker *worker, void *buffer)
{
	struct remote_free *remote = buffer;
	size_t offset = (uint8_t *)buffer - worker->siblings[0].pool.base;

	remote->owner = &worker->siblings[offset / WORKER_POOL_SIZE];
	worker_post(remote->owner, &remote->message, handle_remote_free);
}

void buffer_put_uncharged(struct buffer_user *user, void *buffer)
{
	struct worker *worker = user->worker;

	if (likely(buffer_pool_owns(&worker->pool, buffer)))
		buffer_pool_put(&worker->pool, buffer);
	else
		post_remote_free(worker, buffer);
	wake_waiters(worker);
}

void buffer_put_charged(struct buffer_user *user, void *buffer, size_t size)
{
	user->charged -= buffer_footprint(size);
	buffer_put_uncharged(user, buffer);
}
