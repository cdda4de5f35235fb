/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A watchdog is a stack with one device, which is in no set. Children age by ticks, which costs no
 * clock reading per I/O, and does not count the time for which the daemon itself was stopped.
 *
 * A child that is left behind gets a stand-in for its parent. That one is never wanted, so a base
 * that rechecks its waiting I/O drops the child without sending it.
 */
#include "nvme/bdev/core/watchdog.h"

#include "nvme/bdev/core/child.h"
#include "nvme/support/cache_lines.h"
#include "nvme/support/clock.h"

#include <errno.h>
#include <stdio.h>
#include <sys/eventfd.h>

#define CHILD_COUNT 2048
#define TICK (250 * MILLISECOND)
#define TIME_PER_LEVEL (2 * SECOND)

/* A parent's `step`. */
enum buffer_use {
	USE_BY_ADDRESS,
	USE_OWN,
	USE_COPY
};

struct watched_child {
	struct bdev_child core;
	bool is_in_flight; /* for a parent of the caller's */
	uint32_t age;
	void *kept_buffer; /* once it is left behind */
};

/* One worker's part. */
struct lane {
	_Alignas(CACHE_LINE) struct bdev_channel channel; /* runs while the base has parents' I/O */
	struct watchdog *watchdog;
	struct bdev_thread *thread;
	unsigned in_flight; /* not counting those that were left behind */
	uint64_t next_tick;
	struct bdev_io stand_in;
	struct message settling;
};

struct watchdog {
	struct bdev bdev;
	struct bdev_watchdog public;
	struct bdev_stack stack;
	struct bdev *base;
	atomic_bool has_given_up;
	uint64_t ticks_allowed;
	void (*overdue)(void *owner);
	void *owner;
	atomic_uint hung_lanes; /* those that have children which were left behind */
	struct watchdogs *all;
	struct list in_all;
	bool is_destroyed; /* under the list's lock */
	struct lane lanes[];
};

/* A watchdog stays in here, after it is destroyed, until its children have ended. */
struct watchdogs {
	struct bdev_shared shared;
	pthread_mutex_t lock;
	struct list list;
};

static struct watchdog *watchdog_of(const struct bdev_watchdog *public)
{
	return container_of(public, struct watchdog, public);
}

static struct watched_child *watched_child_of(struct bdev_io *io)
{
	return container_of(io, struct watched_child, core.io);
}

static struct lane *lane_of(const struct watched_child *child)
{
	const struct bdev_children *home = child->core.home;

	return &container_of(home->stack, struct watchdog, stack)->lanes[home->thread->index];
}

/* Keeping buffers. */

static bool is_hosts(const struct bdev_thread *thread, const void *address)
{
	const struct bdev_worker *worker = thread->worker;

	return worker && (uintptr_t)address - (uintptr_t)worker->buffers < worker->buffers_size;
}

static bool can_keep(const struct lane *lane, const struct bdev_io *io)
{
	if (unlikely(io->step == USE_COPY))
		return false;
	if (likely(is_hosts(lane->thread, io->buffer)))
		return true;
	if (bdev_buffers_owning(lane->thread, io->buffer))
		return io->step == USE_OWN || io->operation == BDEV_WRITE;
	return io->step == USE_OWN && bdev_dma_owns(lane->watchdog->stack.set, io->buffer);
}

static void *keep_buffer(const struct lane *lane, void *address)
{
	struct bdev_buffers *buffers = bdev_buffers_owning(lane->thread, address);

	if (is_hosts(lane->thread, address))
		return lane->thread->worker->keep_buffer(lane->thread->worker, address);
	return buffers ? bdev_buffers_keep(buffers, address)
		       : bdev_dma_keep(lane->watchdog->stack.set, address);
}

static void put_buffer(const struct lane *lane, void *buffer)
{
	struct bdev_buffers *buffers = bdev_buffers_owning(lane->thread, buffer);

	if (is_hosts(lane->thread, buffer))
		lane->thread->worker->put_buffer(lane->thread->worker, buffer);
	else if (buffers)
		bdev_buffers_put(buffers, buffer);
	else
		bdev_dma_free(lane->watchdog->stack.set, buffer);
}

/* The way to the base and back. */

static void end_child(struct bdev_io *io)
{
	struct watched_child *child = watched_child_of(io);

	child->is_in_flight = false;
	lane_of(child)->in_flight--;
	bdev_child_end(io);
}

static void end_copied_read(struct bdev_io *io)
{
	const struct bdev_io *parent = bdev_child_of(io)->parent;
	uint64_t offset = (io->first_block - parent->first_block) * io->bdev->block_size;

	if (!io->status)
		memcpy((uint8_t *)parent->buffer + offset, io->buffer, bdev_io_size(io));
	end_child(io);
}

static void end_seek(struct bdev_io *io)
{
	bdev_child_of(io)->parent->block_count = io->block_count;
	end_child(io);
}

static void start_child(struct lane *lane, struct bdev_child *core)
{
	struct watched_child *child = watched_child_of(&core->io);

	child->is_in_flight = true;
	child->age = 0;
	lane->in_flight++;
	bdev_channel_start(lane->thread, &lane->channel);
	bdev_child_submit(core, lane->watchdog->base);
}

/* A long write is cut at multiples of the buffer's size, so never within a physical block. */
static bool copy_next(struct lane *lane, struct bdev_io *io)
{
	uint64_t block_size = io->bdev->block_size, most = BDEV_CHILD_BUFFER_SIZE / block_size;
	uint64_t left = io->block_count - io->progress;
	uint64_t count = left <= most ? left : most - (io->first_block + io->progress) % most;
	struct bdev_child *child =
		bdev_child_take(&lane->watchdog->stack, lane->thread, io, count * block_size);

	if (!child)
		return false;
	if (io->operation == BDEV_WRITE)
		memcpy(child->own_buffer, (uint8_t *)io->buffer + io->progress * block_size,
		       count * block_size);
	child->io.block_count = count;
	child->io.done = io->operation == BDEV_READ ? end_copied_read : end_child;
	io->progress += count;
	start_child(lane, child);
	return true;
}

static bool has_data(const struct bdev_io *io)
{
	return io->operation == BDEV_READ || io->operation == BDEV_WRITE;
}

/* A parent that has waited for a child is held, and may have others that were left behind. */
static void watchdog_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	struct watchdog *watchdog = container_of(io->bdev, struct watchdog, bdev);
	struct lane *lane = &watchdog->lanes[thread->index];
	struct bdev_child *child;

	if (unlikely(atomic_load_explicit(&watchdog->has_given_up, memory_order_relaxed))) {
		bdev_io_hold(io);
		bdev_io_fail(io, BDEV_SC_GIVEN_UP);
		bdev_io_release(io);
		return;
	}
	if (has_data(io) && unlikely(!can_keep(lane, io))) {
		bdev_io_hold(io);
		while (io->progress < io->block_count && !io->status && copy_next(lane, io))
			continue;
		bdev_io_release(io);
		return;
	}
	child = bdev_child_take(&watchdog->stack, thread, io, 0);
	if (likely(child)) {
		child->io.done = unlikely(io->operation == BDEV_SEEK_DATA) ? end_seek : end_child;
		start_child(lane, child);
		return;
	}
	/* Giving up must find the parent, even if this base has none of the children. */
	bdev_channel_start(thread, &lane->channel);
}

static void submit_with(struct bdev_watchdog *public, struct bdev_thread *thread,
			struct bdev_io *io, enum buffer_use use)
{
	if (public->entry != &watchdog_of(public)->bdev) {
		bdev_submit(thread, public->entry, io);
		return;
	}
	bdev_io_start(io, public->entry);
	io->step = use;
	watchdog_submit(thread, io);
}

void bdev_watchdog_submit_own(struct bdev_watchdog *watchdog, struct bdev_thread *thread,
			      struct bdev_io *io)
{
	submit_with(watchdog, thread, io, USE_OWN);
}

void bdev_watchdog_submit_copy(struct bdev_watchdog *watchdog, struct bdev_thread *thread,
			       struct bdev_io *io)
{
	submit_with(watchdog, thread, io, USE_COPY);
}

/* Giving up. */

static void end_left_behind(struct bdev_io *io)
{
	struct watched_child *child = watched_child_of(io);

	if (child->kept_buffer)
		put_buffer(lane_of(child), child->kept_buffer);
	bdev_child_end(io);
}

static nvme_status_t refuse(const struct bdev_io *io)
{
	(void)io;
	return BDEV_SC_GIVEN_UP;
}

static void settle(struct message *message)
{
	container_of(message, struct lane, settling)->watchdog->hung_lanes--;
}

static void settle_after_this_poll(struct message *message)
{
	mailbox_post(&container_of(message, struct lane, settling)->thread->mailbox, message,
		     settle);
}

/* The base may be closed only after a whole poll, in which its channel stops. */
static void end_stand_in(struct bdev_io *io)
{
	struct lane *lane = container_of(io, struct lane, stand_in);

	mailbox_post(&lane->thread->mailbox, &lane->settling, settle_after_this_poll);
}

static void leave_behind(struct lane *lane, struct watched_child *child)
{
	struct bdev_io *parent = child->core.parent, *io = &child->core.io;
	bool shares_buffer = has_data(parent) && !child->core.own_buffer;
	bool loses_buffer =
		shares_buffer && (parent->operation == BDEV_READ || parent->step == USE_OWN);

	child->kept_buffer = shares_buffer ? keep_buffer(lane, parent->buffer) : NULL;
	child->core.parent = &lane->stand_in;
	io->done = end_left_behind;
	if (!lane->stand_in.parts_in_flight)
		lane->watchdog->hung_lanes++;
	bdev_io_hold(&lane->stand_in);
	child->is_in_flight = false;
	lane->in_flight--;
	bdev_io_fail(parent, loses_buffer ? BDEV_SC_BUFFER_LOST : BDEV_SC_GIVEN_UP);
	bdev_io_release(parent);
}

static struct bdev_children *children_of(const struct lane *lane)
{
	return &lane->watchdog->stack.children[lane->thread->index];
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `child`. */
#define for_each_child(child, lane)                                                                \
	for (struct watched_child *child = (void *)children_of(lane)->memory;                      \
	     (uint8_t *)(child) < children_of(lane)->unused; (child)++)
/* NOLINTEND(bugprone-macro-parentheses) */

static unsigned end_parents(struct lane *lane)
{
	struct list *waiting = &children_of(lane)->channel.waiting;
	unsigned count = lane->in_flight;

	for_each_child(child, lane) if (child->is_in_flight) leave_behind(lane, child);
	for (; !list_is_empty(waiting); count++) {
		struct bdev_io *parent =
			container_of(list_take_first(waiting), struct bdev_io, waiting);

		bdev_io_fail(parent, BDEV_SC_GIVEN_UP);
		bdev_io_release(parent);
	}
	return count;
}

/* All lanes tick at the same times, so one alarm serves a worker. */
static void tick(struct lane *lane, uint64_t now)
{
	struct watchdog *watchdog = lane->watchdog;
	struct bdev_worker *worker = lane->thread->worker;
	bool is_overdue = false;

	lane->next_tick = now - now % TICK + TICK;
	if (worker)
		worker->set_alarm(worker, lane->next_tick);
	for_each_child(child, lane) if (child->is_in_flight) is_overdue |=
		++child->age > watchdog->ticks_allowed;
	if (is_overdue)
		watchdog->overdue(watchdog->owner);
}

static unsigned lane_poll(struct bdev_channel *channel, uint64_t now)
{
	struct lane *lane = container_of(channel, struct lane, channel);
	unsigned work = 0;

	if (unlikely(now >= lane->next_tick))
		tick(lane, now);
	if (unlikely(atomic_load_explicit(&lane->watchdog->has_given_up, memory_order_relaxed)))
		work = end_parents(lane);
	if (!lane->in_flight && list_is_empty(&children_of(lane)->channel.waiting))
		bdev_channel_stop(channel);
	return work;
}

/* The worker's alarm announces a tick, and its `wake_fd` giving up. A submitter polls again. */
static bool lane_needs_polling(const struct bdev_channel *channel)
{
	(void)channel;
	return false;
}

void bdev_watchdog_give_up(struct bdev_watchdog *watchdog)
{
	struct watchdog *own = watchdog_of(watchdog);

	if (watchdog->entry != &own->bdev || atomic_exchange(&own->has_given_up, true))
		return;
	for (unsigned i = 0; i < own->stack.set->thread_count; i++)
		eventfd_write(own->lanes[i].thread->wake_fd, 1);
}

bool bdev_watchdog_resume(struct bdev_watchdog *watchdog)
{
	if (watchdog_of(watchdog)->hung_lanes)
		return false;
	watchdog_of(watchdog)->has_given_up = false;
	return true;
}

/* The set's watchdogs. */

static void free_watchdog(struct watchdog *watchdog)
{
	list_remove(&watchdog->in_all);
	bdev_stack_destroy(&watchdog->stack);
	free(watchdog);
}

static struct bdev_shared *create_list(struct bdev_set *set, struct error *error)
{
	struct watchdogs *all = calloc(1, sizeof(*all));

	(void)set;
	if (!all) {
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	pthread_mutex_init(&all->lock, NULL);
	list_init(&all->list);
	return &all->shared;
}

static void destroy_list(struct bdev_shared *shared)
{
	struct watchdogs *all = container_of(shared, struct watchdogs, shared);

	list_for_each_safe(struct watchdog, watchdog, &all->list, in_all)
		free_watchdog(watchdog);
	pthread_mutex_destroy(&all->lock);
	free(all);
}

static struct watchdogs *get_list(struct bdev_set *set, struct error *error)
{
	static const struct bdev_shared_ops ops = {.create = create_list, .destroy = destroy_list};
	struct bdev_shared *shared = bdev_set_get_shared(set, &ops, error);

	return shared ? container_of(shared, struct watchdogs, shared) : NULL;
}

static bool can_hang(const struct bdev *base)
{
	return base->stack || base->retention == BDEV_KEEPS_DATA;
}

static void init_lane(struct watchdog *watchdog, struct bdev_thread *thread)
{
	struct lane *lane = &watchdog->lanes[thread->index];

	*lane = (struct lane){
		.channel = {.poll = lane_poll, .needs_polling = lane_needs_polling},
		.watchdog = watchdog,
		.thread = thread,
		.stand_in = {.done = end_stand_in, .recheck = refuse},
	};
	bdev_channel_init(&lane->channel);
}

struct bdev_watchdog *bdev_watchdog_create(struct bdev_set *set, struct bdev *base,
					   uint64_t timeout, void (*overdue)(void *owner),
					   void *owner, struct error *error)
{
	struct watchdogs *all = get_list(set, error);
	struct watchdog *watchdog = cache_lines_alloc_zeroed(
		sizeof(*watchdog) + set->thread_count * sizeof(watchdog->lanes[0]));

	if (!all || !watchdog) {
		free(watchdog);
		error_set(error, -ENOMEM, "bdev %s: out of memory", base->name);
		return NULL;
	}
	snprintf(watchdog->bdev.name, sizeof(watchdog->bdev.name), "%s", base->name);
	watchdog->stack = (struct bdev_stack){.noun = "bdev",
					      .name = watchdog->bdev.name,
					      .child_count = can_hang(base) ? CHILD_COUNT : 1,
					      .child_size = sizeof(struct watched_child)};
	if (bdev_stack_init(&watchdog->stack, set, &base, 1, error) < 0) {
		free(watchdog);
		return NULL;
	}
	watchdog->bdev.submit = watchdog_submit;
	watchdog->bdev.block_size = base->block_size;
	watchdog->public.entry = can_hang(base) ? &watchdog->bdev : base;
	watchdog->base = base;
	watchdog->ticks_allowed =
		howmany(timeout + bdev_level(base) * MIN(timeout, TIME_PER_LEVEL), TICK);
	watchdog->overdue = overdue;
	watchdog->owner = owner;
	watchdog->all = all;
	for (unsigned i = 0; i < set->thread_count; i++)
		init_lane(watchdog, &set->threads[i]);
	pthread_mutex_lock(&all->lock);
	list_append(&all->list, &watchdog->in_all);
	pthread_mutex_unlock(&all->lock);
	return &watchdog->public;
}

void bdev_watchdog_destroy(struct bdev_watchdog *watchdog)
{
	if (!watchdog)
		return;

	struct watchdogs *all = watchdog_of(watchdog)->all;

	pthread_mutex_lock(&all->lock);
	watchdog_of(watchdog)->is_destroyed = true;
	list_for_each_safe(struct watchdog, each, &all->list, in_all)
		if (each->is_destroyed && !each->hung_lanes)
			free_watchdog(each);
	pthread_mutex_unlock(&all->lock);
}

/* With NULL for `bdev`, it looks for any. */
static int check_not_hung(struct bdev_set *set, const struct bdev *bdev, struct error *error)
{
	struct watchdogs *all = get_list(set, error);
	int result = 0;

	if (!all)
		return error->code;
	pthread_mutex_lock(&all->lock);
	list_for_each(struct watchdog, watchdog, &all->list, in_all)
		if (watchdog->hung_lanes && (!bdev || watchdog->base == bdev))
			result =
				error_set(error, -EBUSY,
					  "bdev %.300s still has the I/O that hung when its mirror "
					  "dropped it; thaw, reset or unplug its storage, so that "
					  "the I/O ends",
					  watchdog->bdev.name);
	pthread_mutex_unlock(&all->lock);
	return result;
}

int bdev_check_not_hung(const struct bdev *bdev, struct error *error)
{
	return bdev->set ? check_not_hung(bdev->set, bdev, error) : 0;
}

int bdev_set_check_not_hung(struct bdev_set *set, struct error *error)
{
	return check_not_hung(set, NULL, error);
}
