/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/volume/piece.h"

#include <errno.h>

static bool is_quiet(const struct volume_store *store)
{
	const struct journal *journal = &store->journal;

	return list_is_empty(&store->ready) && !journal->writes_in_flight &&
	       !journal->is_flushing && store->checkpoint.step == CHECKPOINT_IDLE &&
	       store->health != STORE_RECOVERING && !store->recovery.is_reading &&
	       (store->space.step == RECLAIM_IDLE || store->space.step == RECLAIM_FREEING);
}

static void announce_quiet(struct message *message)
{
	home_call_end(container_of(message, struct home_call, message), 0);
}

static unsigned resume_ready(struct volume_store *store)
{
	unsigned count = 0;
	struct list batch;

	list_init(&batch);
	list_move_all(&batch, &store->ready);
	for (; !list_is_empty(&batch); count++) {
		struct store_waiter *waiter =
			container_of(list_take_first(&batch), struct store_waiter, in_list);

		waiter->resume(waiter);
	}
	return count;
}

static unsigned poll_home(struct bdev_channel *channel, uint64_t now)
{
	struct volume_store *store = container_of(channel, struct volume_store, channel);
	unsigned work = resume_ready(store);

	(void)now;
	work += space_advance(store);
	work += checkpoint_advance(store);
	work += recovery_advance(store);
	work += journal_advance(store);
	if (work)
		return work;
	bdev_channel_stop(channel);
	/* The caller may free the store and close the base, so it is told only in the next poll. */
	if (store->quiet_message && is_quiet(store)) {
		struct message *message = store->quiet_message;

		store->quiet_message = NULL;
		mailbox_post(&store->home->mailbox, message, message->handle);
	}
	return 0;
}

void home_init(struct volume_store *store)
{
	store->channel.poll = poll_home;
	bdev_channel_init(&store->channel);
	list_init(&store->ready);
	for (unsigned i = 0; i < LOCK_BUCKETS; i++)
		list_init(&store->locks[i]);
	store->drain_for_space = (struct store_drain){.store = store, .owner = DRAIN_FOR_SPACE};
	store->drain_for_call = (struct store_drain){.store = store, .owner = DRAIN_FOR_CALL};
	for (unsigned i = 0; i < store->stack.set->thread_count; i++) {
		store->workers[i] = (struct store_worker){
			.for_space = {.drain = &store->drain_for_space, .worker = i},
			.for_call = {.drain = &store->drain_for_call, .worker = i},
		};
		list_init(&store->workers[i].held);
	}
}

void home_kick(struct volume_store *store)
{
	if (store->is_served)
		bdev_channel_start(store->home, &store->channel);
}

void home_wake(struct volume_store *store, struct store_waiter *waiter, nvme_status_t status)
{
	waiter->status = status;
	list_append(&store->ready, &waiter->in_list);
	home_kick(store);
}

void home_wake_all(struct volume_store *store, struct list *list, nvme_status_t status)
{
	while (!list_is_empty(list))
		home_wake(store, container_of(list_take_first(list), struct store_waiter, in_list),
			  status);
}

void home_wait(struct volume_store *store, struct list *list, struct store_waiter *waiter)
{
	if (store->health == STORE_HEALTHY)
		list_append(list, &waiter->in_list);
	else
		home_wake(store, waiter, store->failure);
}

void home_submit(struct volume_store *store, struct bdev_io *io, enum bdev_operation operation,
		 uint64_t offset, uint64_t size, void *buffer, void (*done)(struct bdev_io *io))
{
	base_io_prepare(io, store->base, operation, offset, size, buffer);
	io->done = done;
	bdev_submit(store->home, store->base, io);
}

void home_call_end(struct home_call *call, int result)
{
	call->result = result;
	sem_post(&call->done);
}

static void end_woken_call(struct store_waiter *waiter)
{
	home_call_end(container_of(waiter, struct home_call, waiter), waiter->status ? -EIO : 0);
}

static void run_call(struct message *message)
{
	struct home_call *call = container_of(message, struct home_call, message);

	call->run(call);
}

int home_call(struct volume_store *store, void (*run)(struct home_call *call), void *argument)
{
	struct home_call call = {
		.waiter.resume = end_woken_call, .store = store, .run = run, .argument = argument};

	sem_init(&call.done, 0, 0);
	mailbox_post(&store->home->mailbox, &call.message, run_call);
	blocking_wait(&call.done);
	sem_destroy(&call.done);
	return call.result;
}

void home_start_quiescing(struct volume_store *store, struct message *message,
			  void (*handle)(struct message *message))
{
	store->is_quiescing = true;
	store->quiet_message = message;
	message->handle = handle;
	home_kick(store);
}

void home_quiesce(struct home_call *call)
{
	home_start_quiescing(call->store, &call->message, announce_quiet);
}

void home_unquiesce(struct home_call *call)
{
	call->store->is_quiescing = call->store->is_read_only;
	call->store->quiet_message = NULL;
	call->store->is_served = true;
	home_kick(call->store);
	home_call_end(call, 0);
}

static void count_leg(struct message *message)
{
	struct store_drain *drain = container_of(message, struct drain_leg, message)->drain;

	if (--drain->unfinished == 0)
		home_wake(drain->store, drain->waiter, NVME_SC_SUCCESS);
}

static void release_leg(struct drain_leg *leg)
{
	if (--leg->awaited == 0)
		mailbox_post(&leg->drain->store->home->mailbox, &leg->message, count_leg);
}

void drain_note_end(struct volume_store *store, struct volume_child *child)
{
	struct store_worker *worker = &store->workers[child->core.home->thread->index];

	if (child->drains & DRAIN_FOR_SPACE)
		release_leg(&worker->for_space);
	if (child->drains & DRAIN_FOR_CALL)
		release_leg(&worker->for_call);
	child->drains = 0;
}

static bool is_awaited(const struct store_drain *drain, const struct volume_child *child)
{
	if (!child->volume)
		return false;
	return drain->owner == DRAIN_FOR_SPACE ||
	       (child->volume == drain->volume && child->core.parent->operation != BDEV_READ &&
		child->core.parent->operation != BDEV_FLUSH);
}

static void mark_children(struct drain_leg *leg, const struct bdev_stack *stack)
{
	const struct bdev_children *children = &stack->children[leg->worker];

	for (uint8_t *at = children->memory; at < children->unused; at += stack->child_size) {
		struct volume_child *child = (struct volume_child *)at;

		if (is_awaited(leg->drain, child)) {
			child->drains |= leg->drain->owner;
			leg->awaited++;
		}
	}
}

static void run_leg(struct message *message)
{
	struct drain_leg *leg = container_of(message, struct drain_leg, message);
	struct volume_store *store = leg->drain->store;

	leg->awaited = 1;
	mark_children(leg, &store->stack);
	/* A piece needs no round to wait for it: it has its cluster locked, and may await the
	 * round. */
	if (leg->drain->volume)
		mark_children(leg, &store->pieces);
	volume_retry_held(store, bdev_set_thread(store->stack.set, leg->worker));
	release_leg(leg);
}

void drain_start(struct volume_store *store, enum drain_owner owner, const struct volume *volume,
		 struct store_waiter *waiter)
{
	struct bdev_set *set = store->stack.set;
	bool is_for_space = owner == DRAIN_FOR_SPACE;
	struct store_drain *drain = is_for_space ? &store->drain_for_space : &store->drain_for_call;

	drain->volume = volume;
	drain->waiter = waiter;
	drain->unfinished = set->thread_count;
	for (unsigned i = 0; i < set->thread_count; i++) {
		struct store_worker *worker = &store->workers[i];

		mailbox_post(&set->threads[i].mailbox,
			     is_for_space ? &worker->for_space.message : &worker->for_call.message,
			     run_leg);
	}
}
