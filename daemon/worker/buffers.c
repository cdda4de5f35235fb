/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/buffers.h"

#define ALLOWANCE (128 * KIB)
#define MAX_HELD (4 * MIB)    /* 100 Gb/s for 300 microseconds */
#define MAX_SPILLED (4 * MIB) /* on the heap, for one worker */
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
		/* Whoever got nothing keeps its place before those who did. */
		if (grants == worker->buffer_grants && list_is_linked(&user->in_waiters)) {
			list_remove(&user->in_waiters);
			list_append(&unserved, &user->in_waiters);
		}
	}
	list_move_all(&unserved, &worker->buffer_waiters);
	list_move_all(&worker->buffer_waiters, &unserved);
}

static void relieve_shortage(struct loop_timer *timer)
{
	struct worker *worker = container_of(timer, struct worker, shortage);
	bool is_starving = false;
	size_t on_heap = 0;

	if (list_is_empty(&worker->buffer_waiters))
		return;
	loop_timer_set(&worker->loop, timer, worker->loop.now + SHORTAGE_CHECK_PERIOD);
	list_for_each(struct buffer_user, user, &worker->buffer_waiters, in_waiters)
		is_starving |= !user->held;
	if (!is_starving && worker->pool.free_bytes >= worker->pool.size / 2 + MAX_HELD)
		return;
	list_for_each(struct buffer_user, user, &worker->buffer_users, in_worker)
		on_heap += user->on_heap;
	list_for_each(struct buffer_user, user, &worker->buffer_users, in_worker) {
		if (!user->held && !is_starving)
			continue;
		on_heap -= user->on_heap;
		user->yield(user, on_heap + user->on_heap + user->held <= MAX_SPILLED, is_starving);
		on_heap += user->on_heap;
	}
}

void worker_buffers_init(struct worker *worker)
{
	list_init(&worker->buffer_users);
	list_init(&worker->buffer_waiters);
	loop_task_init(&worker->serve_waiters, serve_waiters);
	loop_timer_init(&worker->shortage, relieve_shortage);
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

static bool is_within_ration(const struct buffer_user *user, size_t footprint)
{
	const struct buffer_pool *pool = &user->worker->pool;
	size_t total = user->held + footprint;

	if (total <= ALLOWANCE)
		return pool->free_bytes >= footprint + pool->size / 8;
	if (!user->held)
		return pool->free_bytes >= footprint + pool->size / 4;
	return total <= MAX_HELD && pool->free_bytes >= total + pool->size / 2;
}

void *buffer_get_over_quota(struct buffer_user *user, size_t size)
{
	void *buffer = buffer_get_uncharged(user, size);

	if (likely(buffer)) {
		user->held += buffer_footprint(size);
		user->worker->buffer_grants++;
	}
	return buffer;
}

void *buffer_get_within_quota(struct buffer_user *user, size_t size)
{
	return is_within_ration(user, buffer_footprint(size)) ? buffer_get_over_quota(user, size)
							      : NULL;
}

static void wake_waiters(struct worker *worker)
{
	if (unlikely(!list_is_empty(&worker->buffer_waiters)))
		loop_task_schedule(&worker->loop, &worker->serve_waiters);
}

/* A buffer that a moved connection took along carries its own message home. */
struct homeward_buffer {
	struct message message;
	struct worker *owner;
};

static void welcome_home(struct message *message)
{
	struct worker *owner = container_of(message, struct homeward_buffer, message)->owner;

	buffer_pool_put(&owner->pool, message);
	wake_waiters(owner);
}

static void send_home(struct worker *worker, void *buffer)
{
	struct homeward_buffer *homeward = buffer;
	size_t offset = (uint8_t *)buffer - worker->siblings[0].pool.base;

	homeward->owner = &worker->siblings[offset / WORKER_POOL_SIZE];
	worker_post(homeward->owner, &homeward->message, welcome_home);
}

void buffer_put_uncharged(struct buffer_user *user, void *buffer)
{
	struct worker *worker = user->worker;

	if (likely(buffer_pool_owns(&worker->pool, buffer)))
		buffer_pool_put(&worker->pool, buffer);
	else
		send_home(worker, buffer);
	wake_waiters(worker);
}

void buffer_put_charged(struct buffer_user *user, void *buffer, size_t size)
{
	user->held -= buffer_footprint(size);
	buffer_put_uncharged(user, buffer);
}
