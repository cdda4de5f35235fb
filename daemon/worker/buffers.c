/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/buffers.h"

#define ALLOWANCE (128 * KIB)
#define MAX_HELD (4 * MIB) /* 100 Gb/s for 300 microseconds */
#define STARVATION_LIMIT (20 * SECOND)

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

/* Only a pool that has granted nothing for the whole period, to a user with nothing, is stuck. */
static void check_starvation(struct loop_timer *timer)
{
	struct worker *worker = container_of(timer, struct worker, starvation);
	struct buffer_user *largest = NULL;
	bool is_starving = false;

	list_for_each(struct buffer_user, user, &worker->buffer_users, in_worker) {
		is_starving |= list_is_linked(&user->in_waiters) && !user->held;
		if (user->held && (!largest || user->held > largest->held))
			largest = user;
	}
	if (is_starving && largest && worker->buffer_grants == worker->grants_at_last_check)
		largest->evict(largest);
	worker->grants_at_last_check = worker->buffer_grants;
	if (!list_is_empty(&worker->buffer_waiters))
		loop_timer_set(&worker->loop, timer, worker->loop.now + STARVATION_LIMIT);
}

void worker_buffers_init(struct worker *worker)
{
	list_init(&worker->buffer_users);
	list_init(&worker->buffer_waiters);
	loop_task_init(&worker->serve_waiters, serve_waiters);
	loop_timer_init(&worker->starvation, check_starvation);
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
	if (worker->starvation.deadline == NEVER) {
		worker->grants_at_last_check = worker->buffer_grants;
		loop_timer_set(&worker->loop, &worker->starvation,
			       worker->loop.now + STARVATION_LIMIT);
	}
}

static bool is_within_ration(const struct buffer_user *user, size_t footprint)
{
	const struct buffer_pool *pool = &user->worker->pool;
	size_t total = user->held + footprint;

	if (!user->held || total <= ALLOWANCE)
		return pool->free_bytes >= footprint + pool->size / 8;
	return total <= MAX_HELD && pool->free_bytes >= total + pool->size / 2;
}

void *buffer_get_rationed(struct buffer_user *user, size_t size)
{
	size_t footprint = buffer_footprint(size);
	void *buffer = is_within_ration(user, footprint) ? buffer_get_urgent(user, size) : NULL;

	if (likely(buffer)) {
		user->held += footprint;
		user->worker->buffer_grants++;
	}
	return buffer;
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

void buffer_put_urgent(struct buffer_user *user, void *buffer)
{
	struct worker *worker = user->worker;

	if (likely(buffer_pool_owns(&worker->pool, buffer)))
		buffer_pool_put(&worker->pool, buffer);
	else
		send_home(worker, buffer);
	wake_waiters(worker);
}

void buffer_put_rationed(struct buffer_user *user, void *buffer, size_t size)
{
	user->held -= buffer_footprint(size);
	buffer_put_urgent(user, buffer);
}
